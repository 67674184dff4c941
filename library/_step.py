from collections.abc import Callable
from typing import Any

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import from_json, to_json
from ..module_utils._core.transfer import Delivery, Wanted

DOCUMENTATION = """
module: _step
short_description: Do the host's part of a step that the controller leads
description:
  - Internal to M(dflash.deploy.weights), M(dflash.deploy.vllm_runtime) and M(dflash.deploy.drafter_config),
    and to the modules that switch.
"""


def step_named(name: str) -> tuple[Callable[..., object], Any]:
    """Return the step and its request's type. A module is compiled at each call, so it imports only what it needs."""
    if name == "weights":
        from ..module_utils._store.store import receive_weights

        return receive_weights, Delivery
    if name == "wheels":
        from ..module_utils._runtime.provide import install_from_wheels

        return install_from_wheels, Delivery
    if name == "image":
        from ..module_utils._operations.image import load_image

        return load_image, Delivery
    if name.endswith("_caches"):
        from ..module_utils._operations import compile_caches

        return compile_caches.STEPS[name], Delivery
    if name.startswith("hook"):
        from ..module_utils._operations.delegated_hooks import STEPS, HookCall

        return STEPS[name], HookCall
    from ..module_utils._operations import calibrate, download, locate

    if name == "calibrate":
        return calibrate.calibrate, calibrate.CalibrationJob
    return {"locate": locate.find_on_host, "download": download.download}[name], Wanted


def take_step(module: Module) -> Json:
    step, kind = step_named(module.params["step"])
    return dict(to_json(step(module.settings, from_json(kind, module.params["request"]), module.check_mode)))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "step": {"type": "str"}, "request": {"type": "dict"}}, take_step)
