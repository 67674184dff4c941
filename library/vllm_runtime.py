from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import from_json, to_json
from ..module_utils._runtime.provide import RuntimeOffer, provide

DOCUMENTATION = """
module: vllm_runtime
short_description: Provide a vLLM
description:
  - Installs the pinned vLLM into an environment of its own, unless C(dflash_vllm_command) names one.
  - A host that cannot reach its package index is sent the wheels, which the controller fetches for it.
  - With C(dflash_vllm_image) it finds or pulls that image instead. A host that cannot pull it is sent the controller's.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  offer: {type: dict, description: What the host can install with. The action plugin supplies it.}
  vllm_version: {type: str, description: Overrides C(dflash_vllm_version).}
  vllm_command: {type: str, description: Overrides C(dflash_vllm_command).}
  vllm_image: {type: str, description: Overrides C(dflash_vllm_image).}
"""

EXAMPLES = """
- name: Provide a vLLM
  dflash.deploy.vllm_runtime:
    settings: "{{ __dflash }}"
"""

RETURN = """
command:
  description: The path of C(vllm), or the image's id.
  type: str
python:
  description: Its environment's interpreter, where that is known and present.
  type: str
version:
  description: The pinned version, unless the command is your own.
  type: str
msg:
  description: What was installed, or would be, and from where.
  returned: changed
  type: str
"""


def install(module: Module) -> Json:
    if module.settings.vllm_image:
        # A module is compiled at each call, so it imports only what it needs.
        from ..module_utils._operations.image import provide_image

        return dict(to_json(provide_image(module.settings, module.check_mode)))
    return dict(to_json(provide(module.settings, from_json(RuntimeOffer, module.params["offer"]), module.check_mode)))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "offer": {"type": "dict"}}, install)
