from __future__ import annotations

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._operations.calibrate import measure_here
from ..module_utils._runtime.calibration import Question

DOCUMENTATION = """
module: _calibrate
short_description: Measure the fields of a drafter's config that are guesses
description:
  - Internal to M(dflash.deploy.drafter_config).
"""

ARGUMENTS = {
    "question": {"type": "dict"},
    "models": {"type": "dict"},
    "python": {"type": "str"},
    "sources": {"type": "dict"},
}


def measure(module: Module) -> Json:
    question, *rest = (module.params[name] for name in ARGUMENTS)
    return {"result": measure_here(module.settings, Question(**question), *rest)}


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **ARGUMENTS}, measure)
