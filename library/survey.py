from pathlib import Path

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import to_json
from ..module_utils._core.settings import SecretSettings
from ..module_utils._operations.deploy import settle
from ..module_utils._operations.last_staging import plan_if_unchanged, with_sources_on_host
from ..module_utils._operations.locate import target_in_place
from ..module_utils._operations.membership import check_membership
from ..module_utils._operations.permissions import check_before_deploy
from ..module_utils._operations.survey import survey
from ..module_utils._records.claim import claim, refuse_if_claimed
from ..module_utils._records.instance import Instance
from ..module_utils._records.release import describe
from ..module_utils._services.choose import choose_manager

DOCUMENTATION = """
module: survey
short_description: Find the server to replace
description:
  - Finds the running SGLang or vLLM, and refuses one that could not be started again.
  - Refuses a first deploy where another user could replace what root would run.
  - First sees to its end any cutover that was cut short.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  replace: {type: str, description: Overrides C(dflash_replace).}
  may_end:
    description: Also find out whether the later steps would change nothing, so that the play may pass over them.
    type: bool
  inputs: {type: str, description: A digest of all that the controller stages from. The action plugin supplies it.}
  secret: {type: dict, description: The settings that may hold a key. The action plugin supplies them.}
"""

EXAMPLES = """
- name: Find the server to replace
  dflash.deploy.survey:
    settings: "{{ __dflash }}"
"""

RETURN = """
server:
  description: What a deploy would replace.
  type: str
account:
  description: The C(uid), C(gid) and C(groups) that it runs as.
  type: dict
permissions:
  description: A warning, where another user could replace what root runs on a host that has been deployed to.
  type: str
passed_drafters:
  description: The ids of the drafters that have passed the gate here, each with its config.
  type: list
dropped:
  description: The old server's flags that vLLM will not get, each with the reason.
  type: dict
target:
  description: The target model, where it is the running server's or at an absolute path on the host.
  type: dict
hardware:
  description: The GPUs' models, how many of them the server uses, and its model's name.
  type: list
plan:
  description: What M(dflash.deploy.release) would return.
  returned: with O(may_end), where nothing has changed
  type: dict
service_manager:
  description: What will run the new server.
  type: str
"""


def find(module: Module) -> Json:
    settings = module.settings
    instance = Instance.of(settings)
    permissions = check_before_deploy(settings, module.check_mode)
    settled = settle(instance, module.check_mode)
    if unattended := settled or instance.history.unattended_action():
        module.warn(unattended)
    if settings.stops_after == "cutover" and module.check_mode:
        refuse_if_claimed(instance, settings.run)
    elif settings.stops_after == "cutover":
        claim(instance, settings.run, lease=settings.confirm_timeout)
        instance.mark_deploy(finished=False)
    found, passed = survey(instance, settings), map(instance.release, instance.state().passed)
    manager = choose_manager(settings.service_manager)
    check_membership(instance, found, settings, manager)
    target, unchanged = target_in_place(settings, found.predecessor, instance.layout.memo(read_only=True)), {}
    if inputs := with_sources_on_host(module.params["inputs"], settings, target):
        secret = SecretSettings(**module.params["secret"])
        if known := plan_if_unchanged(instance, found, settings, secret, manager, inputs):
            unchanged = {"plan": known[0].as_result(), "notes": known[1]}
    return {
        **unchanged,
        "changed": bool(settled),
        "server": describe(found.old),
        "account": to_json(found.predecessor.launch.account) if found.predecessor else None,
        "permissions": permissions,
        "passed_drafters": [Path(each.drafter).name for each in passed if each.drafter],
        "dropped": found.dropped,
        "hardware": found.hardware,
        "target": to_json(target),
        "inputs": inputs,
        "service_manager": manager,
    }


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "inputs": {"type": "str"}, "secret": {"type": "dict", "no_log": False}}, find)
