from __future__ import annotations

from ..module_utils._core.files import Json
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._runtime.managed import ManagedRuntime
from ..module_utils._runtime.provide import install_from_wheels
from ..module_utils._store.marks import Marks
from ..module_utils._store.rsync_package import provide_rsync
from ..module_utils._store.store import DELIVERY_ARGUMENTS, delivery_of

DOCUMENTATION = """
module: _wheels
short_description: Say which of vLLM's wheels are missing, and install them once none is
description:
  - Internal to M(dflash.deploy.vllm_runtime).
"""


def receive(module: Module) -> Json:
    if module.check_mode:
        return {"missing": [], "notices": provide_rsync(check_mode=True) if module.params["needs_rsync"] else []}
    settings = module.settings
    runtime = ManagedRuntime.pinned(Layout.at(settings.root), settings.device, settings.vllm_version)
    Marks(runtime.layout, settings.instance).add(runtime.layout.blobs / each for each in module.params["sizes"])
    return install_from_wheels(runtime, **delivery_of(module.params))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **DELIVERY_ARGUMENTS}, receive)
