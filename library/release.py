from ..module_utils._core.arguments import Staged
from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.ranks import GroupRequest
from ..module_utils._core.serial import from_json
from ..module_utils._core.settings import SecretSettings
from ..module_utils._operations.last_staging import LastStaging
from ..module_utils._operations.launch_checks import Tools
from ..module_utils._operations.stage import stage_rank, stage_release

DOCUMENTATION = """
module: release
short_description: Record how to run the new server
description:
  - Works out vLLM's arguments, environment and user from the old server's and from the settings, checks what can be
    checked while the old server serves, and records the result. Nothing is started or stopped.
  - Shows the plan, and fails with every problem that it and the earlier steps have found.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  steps:
    description: The results of the steps before this one, as C(drafter), C(target), C(runtime), C(config) and
      C(drafter_folder).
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
  may_install:
    description: Whether to ask for missing compilers instead of refusing. The action plugin sets it, and installs them.
    type: bool
  group:
    description: What the other ranks of a model group have planned. The action plugin supplies it.
    type: dict
  inputs: {type: str, description: For the next M(dflash.deploy.survey) to compare. The action plugin supplies it.}
  notes: {type: dict, description: For that to hand back. The action plugin supplies them.}
  leads:
    description: On a model group's head, only plan, for its followers to take over. Nothing is recorded or shown.
    type: bool
  listen: {type: str, description: Overrides C(dflash_listen).}
  port: {type: int, description: Overrides C(dflash_port).}
  concurrency: {type: int, description: Overrides C(dflash_concurrency).}
  gpus: {type: list, elements: str, description: Overrides C(dflash_gpus).}
"""

EXAMPLES = """
- name: Record how to run the new server
  dflash.deploy.release:
    settings: "{{ __dflash }}"
    service_manager: systemd
    steps: "{{ steps }}"
"""

RETURN = """
id:
  description: The release's id, a hash of its inputs.
  type: str
command:
  description: The command line, with secrets masked.
  type: str
argv:
  description: The same, as a list.
  type: list
fit:
  description: The estimate for each GPU, as C(dflash-deploy fit) gives it.
  type: dict
changes:
  description: How it differs from what serves, each with C(what), C(from) and C(to). Secrets are masked.
  type: list
restart:
  description: Whether a deploy restarts the server, in words. Null unless a release of ours is current.
  type: str
user:
  description: Whom it runs as.
  type: str
address:
  description: Where it listens.
  type: str
vram:
  description: The memory sum, line by line.
  type: list
cautions:
  description: What will differ, or may fail.
  type: list
outcome:
  description: What M(dflash.deploy.cutover) would return, where that has nothing to do.
  type: dict
deferred:
  description: True in check mode if a model is yet to be downloaded. The other values then mean nothing.
  type: bool
postponed:
  description: The checks that must wait for a real run.
  type: list
"""

ARGUMENTS = {
    "steps": {"type": "dict", "required": True},
    "secret": {"type": "dict", "no_log": False},
    "service_manager": {"type": "str", "required": True},
    "supervisor": {"type": "dict"},
    "may_install": {"type": "bool"},
    "group": {"type": "dict"},
    "inputs": {"type": "str"},
    "notes": {"type": "dict"},
}


def record(module: Module) -> Json:
    secret = SecretSettings(**module.params["secret"])
    tools = Tools(module.params["service_manager"], module.params["supervisor"], bool(module.params["may_install"]))
    staged = Staged(**module.params["steps"])
    if module.settings.group_hosts:
        request = from_json(GroupRequest, module.params["group"])
        return stage_rank(module.settings, secret, staged, tools, request, module.check_mode)
    plan = stage_release(module.settings, secret, staged, tools, module.check_mode)
    if module.params["inputs"] and not plan.problems:
        LastStaging.save(module.settings, module.params["inputs"], module.params["notes"], plan.id, staged)
    return plan.as_result()


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **ARGUMENTS}, record)
