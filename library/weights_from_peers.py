# The work is done by the action plugin of the same name.

DOCUMENTATION = """
module: weights_from_peers
short_description: Bring the files that hosts lack, from one another where possible
description:
  - Follows M(dflash.deploy.weights) where C(dflash_weights_from_peers) is set. The hosts that lack a file form a chain,
    and each passes it on with rsync as it arrives. The controller sends whatever peers do not.
  - Every host verifies each file's SHA-256. The keys and ports that peers use are gone when the task ends.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  models:
    description: Each C(awaited) that M(dflash.deploy.weights) returned for this host.
    type: list
    elements: dict
    required: true
"""

EXAMPLES = """
- name: Spread the weights from peer to peer
  dflash.deploy.weights_from_peers:
    settings: "{{ __dflash }}"
    models: ["{{ __dflash_drafter.awaited }}"]
  when: __dflash_drafter.awaited is defined
"""
