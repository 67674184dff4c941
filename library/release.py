from __future__ import annotations

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.settings import SecretSettings
from ..module_utils._releases.plan import Staged
from ..module_utils._releases.stage import Tools, stage_release

DOCUMENTATION = """
module: release
short_description: Record how to run the new server
description:
  - Works out vLLM's arguments, environment and user from the old server's and from the settings, checks what can be
    checked while the old server serves, and records the result. Nothing is started or stopped.
options:
  settings:
    description: The checked settings, as M(dflash.deploy.settings) returns them.
    type: dict
    required: true
  staged:
    description: >-
      What the earlier steps put on the host: C(target), C(target_name), C(drafter), C(speculative_tokens),
      C(weights_mib), C(vllm_command) and C(vllm_version).
    type: dict
    required: true
  service_manager:
    description: What will run the server, as M(dflash.deploy.survey) returns it.
    type: str
    required: true
  supervisor:
    description: The sources of supervisord by path, where it is needed. The action plugin supplies them.
    type: dict
  secret:
    description: The settings that may hold a key or a token, and so are in no fact. The action plugin supplies them.
    type: dict
"""

EXAMPLES = """
- name: Record how to run the new server
  dflash.deploy.release:
    settings: "{{ __dflash }}"
    service_manager: systemd
    staged: "{{ staged }}"
"""

RETURN = """
id:
  description: The release's id, a hash of its inputs.
  type: str
command:
  description: The command line, with secrets masked.
  type: str
user:
  description: Whom it runs as.
  type: str
address:
  description: Where it listens.
  type: str
"""

ARGUMENTS = {
    "staged": {"type": "dict", "required": True},
    "secret": {"type": "dict", "no_log": False},
    "service_manager": {"type": "str", "required": True},
    "supervisor": {"type": "dict"},
}


def record(module: Module) -> Json:
    secret = SecretSettings(**module.params["secret"])
    tools = Tools(module.params["service_manager"], module.params["supervisor"])
    return stage_release(module.settings, secret, Staged(**module.params["staged"]), tools, module.check_mode)


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **ARGUMENTS}, record)
