---
DOCUMENTATION:
  name: halted_by
  short_description: The hosts whose failure halts a rollout
  description:
    - Ansible carries on with later batches after a rescue or an unreachable host, so each batch asks this first.
  positional: _input, chosen, batch
  options:
    _input:
      description: The C(hostvars) variable.
      type: dict
      required: true
    chosen:
      description: Every host of the rollout, in order.
      type: list
      elements: str
      required: true
    batch:
      description: The hosts that are about to switch.
      type: list
      elements: str
      required: true

EXAMPLES: |
  blockers: "{{ hostvars | dflash.deploy.halted_by(ansible_play_hosts_all, ansible_play_batch) }}"

RETURN:
  _value:
    description: The hosts that could not be staged, or else those of earlier batches that did not commit.
    type: list
    elements: str
