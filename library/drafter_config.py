# The work is done by the action plugin of the same name.

DOCUMENTATION = """
module: drafter_config
short_description: Rebuild a drafter's config
description:
  - Takes each field from the best evidence, prints the guesses, and refuses a drafter that does not fit the target.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  tensors:
    description: The tensors, as M(dflash.deploy.safetensors_info) returns them.
    type: dict
    required: true
  drafter:
    description: The drafter, as M(dflash.deploy.weights) returns it.
    type: dict
    required: true
  target:
    description: The target, likewise.
    type: dict
    required: true
  python:
    description: The host's interpreter with PyTorch, or the id of vLLM's image, for C(dflash_calibrate).
    type: str
  passed:
    description: The ids of drafters that have passed the gate on this host. Their guesses are not printed again.
    type: list
    elements: str
  drafter_config: {type: dict, description: Overrides C(dflash_drafter_config).}
  calibrate: {type: bool, description: Overrides C(dflash_calibrate).}
"""

EXAMPLES = """
- name: Rebuild a drafter's config
  dflash.deploy.drafter_config:
    settings: "{{ __dflash }}"
    tensors: "{{ header.tensors }}"
    drafter: "{{ drafter.model }}"
    target: "{{ target.model }}"
"""

RETURN = """
config:
  description: The values for C(config.json).
  type: dict
fields:
  description: Each field's C(value) as text, its C(source), and whether it is a C(guess).
  type: dict
guessed:
  description: The fields that are guesses.
  type: list
id:
  description: A digest of the weights and the config.
  type: str
is_kept:
  description: Whether the config is a vendor's own, kept whole.
  type: bool
prefix:
  description: For such a drafter, what must come off the names of its tensors.
  type: str
speculative_tokens:
  description: How many tokens the drafter proposes at a time.
  type: int
"""
