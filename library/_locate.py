from __future__ import annotations

from dataclasses import asdict

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import from_json
from ..module_utils._core.transfer import Wanted
from ..module_utils._operations.locate import locate
from ..module_utils._operations.survey import survey
from ..module_utils._records.instance import Instance

DOCUMENTATION = """
module: _locate
short_description: Find a model that is on the host already
description:
  - Internal to M(dflash.deploy.weights).
"""


def find(module: Module) -> Json:
    instance = Instance.of(module.settings)
    instance.lock.refuse_if_held()
    wanted = from_json(Wanted, module.params["wanted"])
    old = survey(instance, module.settings).old
    return asdict(locate(wanted, old, instance.layout.memo(module.check_mode), module.check_mode))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "wanted": {"type": "dict"}}, find)
