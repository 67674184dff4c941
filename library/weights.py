# The work is done by the action plugin of the same name.

DOCUMENTATION = """
module: weights
short_description: Put a model on the host
description:
  - Uses a model in place where the host has it. Otherwise sends it from the controller with rsync, resuming an earlier
    attempt, and verifies its SHA-256 on the host. A hub id is downloaded on the controller first, or by the host
    itself with C(dflash_weights_from_hub).
extends_documentation_fragment:
  - dflash.deploy.common
options:
  kind:
    description: Which of the two models.
    type: str
    required: true
    choices: [drafter, target]
  found:
    description: The model as M(dflash.deploy.survey) found it on the host, which saves looking again.
    type: dict
  drafter: {type: str, description: Overrides C(dflash_drafter).}
  drafter_remote_src: {type: bool, description: Overrides C(dflash_drafter_remote_src).}
  drafter_sha256: {type: str, description: Overrides C(dflash_drafter_sha256).}
  target: {type: str, description: Overrides C(dflash_target).}
  target_remote_src: {type: bool, description: Overrides C(dflash_target_remote_src).}
"""

EXAMPLES = """
- name: Put a model on the host
  dflash.deploy.weights:
    settings: "{{ __dflash }}"
    kind: drafter
"""

RETURN = """
model:
  description: Its C(path) on the host, its size in C(mib), and what its JSON files say.
  type: dict
on_host:
  description: False in check mode, where it has yet to be sent.
  type: bool
header:
  description: A drafter's header as read on the controller, where it lies there.
  type: dict
awaited:
  description: The files on the controller, by name, where M(dflash.deploy.weights_from_peers) has yet to bring some.
  type: dict
deferred:
  description: True in check mode, where it has yet to be downloaded.
  type: bool
"""
