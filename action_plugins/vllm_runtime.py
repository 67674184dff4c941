from __future__ import annotations

from pathlib import Path

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._runtime.recipe import Recipe
from ..module_utils._runtime.wheel_platform import WheelPlatform
from ..plugin_utils._actions.delivery import DeliveringAction
from ..plugin_utils._transfer.wheelhouse import wheels_for


class ActionModule(DeliveringAction):
    def work(self, arguments: Json, variables: Json) -> Json:
        settings = arguments["settings"]
        result = self.call_and_tell("vllm_runtime", settings=settings)
        if "wheels_for" not in result:
            return result
        recipe = Recipe(str(settings["device"]), result["version"], WheelPlatform(**result.pop("wheels_for")))
        unreachable = result.pop("unreachable")
        instead = f"{unreachable} Give the host a way there, or set dflash_vllm_command."
        self.require_route("vLLM's wheels", instead)
        wheels = {} if self._task.check_mode else _fetch(recipe, unreachable)
        receipt = self.deliver("_wheels", settings, wheels, "vLLM's wheels", instead)
        return {**result, "python": receipt.python}


def _fetch(recipe: Recipe, unreachable: str) -> dict[str, Path]:
    try:
        return wheels_for(recipe)
    except (DeployError, OSError) as error:
        raise DeployError(
            f"Neither the host nor the controller can fetch {recipe}. Check dflash_vllm_version, give either one an "
            f"index or a proxy in pip's settings, or set dflash_vllm_command.\nOn the host: {unreachable}\n"
            f"On the controller: {error}"
        ) from error
