from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._operations.deploy import deploy

DOCUMENTATION = """
module: cutover
short_description: Make a recorded release current
description:
  - Stops the old server, waits for its VRAM, starts the release and verifies it.
  - On any failure, restores the old server, checks that it answers, and fails with the cause.
  - If contact is lost, the host carries on. The task waits C(dflash_confirm_timeout) to hear how it ended.
extends_documentation_fragment:
  - dflash.deploy.common
  - dflash.deploy.common.switching
options:
  release:
    description: The release's id.
    type: str
    required: true
  min_acceptance: {type: float, description: Overrides C(dflash_min_acceptance).}
  min_speedup: {type: float, description: Overrides C(dflash_min_speedup).}
"""

EXAMPLES = """
- name: Make a recorded release current
  dflash.deploy.cutover:
    settings: "{{ __dflash }}"
    release: "{{ recorded.id }}"
"""

RETURN = """
result:
  description: A word or two on what happened.
  type: str
replaced:
  description: What served before.
  type: str
replaced_id:
  description: The C(dflash_rollback_to) that goes back to it.
  type: str
serving:
  description: What serves now.
  type: str
started_early:
  description: Whether vLLM did its imports before the old server was stopped. It is C(yes), or C(no) with the reason.
  type: str
  returned: when a server was replaced
outage_seconds:
  description: From asking the old server to stop until a server was healthy again.
  type: float
acceptance_length:
  description: 1 + accepted tokens / drafts, over the probes.
  type: float
vram_mib:
  description: The GPU memory that the new server took.
  type: int
vram_mib_before:
  description: The GPU memory that the old one gave back.
  type: int
acceptance_by_position:
  description: The share of drafts that had their first token accepted, their second, and so on.
  type: list
tokens_per_second:
  description: Over the probes, one at a time. C(tokens_per_second_before) is the old server's.
  type: float
concurrency:
  description:
    - The requests that were open for C(batch_acceptance_length), C(batch_tokens_per_second) and the old server's
      C(batch_tokens_per_second_before).
  type: int
ran_at_once:
  description: The most requests that the new server was seen to run at once.
  type: int
slower:
  description: Where the new server is slower than the old, and by how much. Null if it is not.
  type: str
phases:
  description: Each C(step) of the cutover, and how many seconds C(ago) it began.
  type: list
"""


def switch(module: Module) -> Json:
    return deploy(module.settings, module.params["release"], module.caller, module.check_mode).as_result()


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "release": {"type": "str", "required": True}, "caller": {"type": "dict"}}, switch)
