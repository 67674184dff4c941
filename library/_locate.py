from __future__ import annotations

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._operations.locate import Wanted, locate
from ..module_utils._operations.survey import survey
from ..module_utils._records.instance import Instance

DOCUMENTATION = """
module: _locate
short_description: Find a model that is on the host already
description:
  - Internal to M(dflash.deploy.weights).
"""


WANTED = {
    "kind": {"type": "str"},
    "source": {"type": "str"},
    "host_paths": {"type": "list", "elements": "str"},
    "on_controller": {"type": "bool"},
    "sha256": {"type": "str"},
}


def find(module: Module) -> Json:
    instance = Instance.of(module.settings)
    instance.lock.refuse_if_held()
    wanted = Wanted(**{name: module.params[name] for name in WANTED})
    old = survey(instance, module.settings).old
    return locate(wanted, old, instance.layout.memo(module.check_mode), module.check_mode)


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **WANTED}, find)
