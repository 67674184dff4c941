from __future__ import annotations

from dataclasses import asdict

from ..module_utils._core.files import Json
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._runtime.managed import ManagedRuntime
from ..module_utils._runtime.provide import provide_managed, provide_own

DOCUMENTATION = """
module: vllm_runtime
short_description: Provide a vLLM
description:
  - Installs the pinned vLLM into an environment of its own, unless C(dflash_vllm_command) names one.
  - A host that cannot reach its package index is sent the wheels, which the controller fetches for it.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  cpu_constraints:
    description: The versions of the CPU build's dependencies. The action plugin supplies them.
    type: str
    default: ""
  uv:
    description: A copy of uv on the host. The action plugin sends one where it is needed.
    type: path
  vllm_version: {type: str, description: Overrides C(dflash_vllm_version).}
  vllm_command: {type: str, description: Overrides C(dflash_vllm_command).}
"""

EXAMPLES = """
- name: Provide a vLLM
  dflash.deploy.vllm_runtime:
    settings: "{{ __dflash }}"
"""

RETURN = """
command:
  description: The path of C(vllm).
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


def provide(module: Module) -> Json:
    settings = module.settings
    if settings.vllm_command:
        return asdict(provide_own(settings.vllm_command))
    runtime = ManagedRuntime.pinned(Layout.at(settings.root), settings.device, settings.vllm_version)
    return asdict(provide_managed(runtime, module.params["cpu_constraints"], module.params["uv"], module.check_mode))


if __name__ == "__main__":
    run_module(
        {**SETTINGS_ARGUMENT, "cpu_constraints": {"type": "str", "default": ""}, "uv": {"type": "path"}}, provide
    )
