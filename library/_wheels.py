from __future__ import annotations

from dataclasses import asdict

from ..module_utils._core.files import Json
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import from_json
from ..module_utils._core.transfer import Delivery, Receipt
from ..module_utils._runtime.managed import ManagedRuntime
from ..module_utils._runtime.provide import install_from_wheels
from ..module_utils._store.marks import Marks
from ..module_utils._store.store import DELIVERY_ARGUMENT, rsync_installer

DOCUMENTATION = """
module: _wheels
short_description: Say which of vLLM's wheels are missing, and install them once none is
description:
  - Internal to M(dflash.deploy.vllm_runtime).
"""


def receive(module: Module) -> Json:
    delivery = from_json(Delivery, module.params["delivery"])
    if module.check_mode:
        return asdict(Receipt(rsync_installer=rsync_installer(delivery)))
    settings = module.settings
    runtime = ManagedRuntime.pinned(Layout.at(settings.root), settings.device, settings.vllm_version)
    Marks(runtime.layout, settings.instance).add(runtime.layout.blobs / each for each in delivery.sizes)
    return asdict(install_from_wheels(runtime, delivery))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **DELIVERY_ARGUMENT}, receive)
