from dataclasses import asdict, replace
from pathlib import Path

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._core.serial import from_json
from ..module_utils._runtime.provide import Provided, RuntimeOffer, WheelsRequest
from ..plugin_utils._actions.delivery import DeliveringAction
from ..plugin_utils._controller import ansible_internals
from ..plugin_utils._transfer.image_archive import archive_of
from ..plugin_utils._transfer.wheelhouse import cpu_constraints, uv_for, wheels_for


class ActionModule(DeliveringAction):
    setting_options = ("vllm_version", "vllm_command", "vllm_image")

    def work(self, arguments: Json, variables: Json) -> Json:
        offer = RuntimeOffer(cpu_constraints())
        provided = self._provided(offer)
        if platform := provided.needs_uv:
            offer = replace(offer, uv=ansible_internals.upload(self, uv_for(platform)))
            provided = self._provided(offer)
        python = provided.python
        if request := provided.needs_wheels:
            instead = f"{request.reason} Give the host a way there, or set dflash_vllm_command."
            self.require_route("vLLM's wheels", instead)
            wheels = {} if self._task.check_mode else _fetch(request)
            python = self.deliver("wheels", wheels, "vLLM's wheels", instead).python
        if wanted := provided.needs_image:
            name, instead = str(self.settings.vllm_image), f"Pull or load it on the host. {wanted.reason}"
            self.require_route("Images", instead)
            archive = {"image.tar": archive_of(name, wanted)}
            provided = replace(provided, command=self.deliver("image", archive, "Images", instead).image)
        changes = {"changed": True, "msg": provided.msg} if provided.changed else {}
        return {"command": provided.command, "python": python, "version": provided.version, **changes}

    def _provided(self, offer: RuntimeOffer) -> Provided:
        provided = from_json(Provided, self.call("vllm_runtime", offer=asdict(offer)))
        # Show them at once: what follows may take minutes, or fail. Ansible shows a repeated warning once.
        for notice in provided.notices:
            self._display.warning(f"{self.host}: {notice}")
        return provided


def _fetch(request: WheelsRequest) -> dict[str, Path]:
    try:
        return wheels_for(request.recipe)
    except (DeployError, OSError) as error:
        raise DeployError(
            f"Neither the host nor the controller can fetch {request.recipe}. Check dflash_vllm_version, give either "
            f"one an index or a proxy in pip's settings, or set dflash_vllm_command.\nOn the host: {request.reason}\n"
            f"On the controller: {error}"
        ) from error
