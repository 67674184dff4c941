from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.files import Json
from ..plugin_utils._controller.ansible_internals import only_lists_the_playbook
from ..plugin_utils._controller.host_run import runs_of
from ..plugin_utils._fleet.rollout import batch_sizes

DOCUMENTATION = """
name: rollout
short_description: The hosts and batch sizes of a play
description:
  - A play that matches no host is skipped, tasks and all, and the run exits 0.
    The play's own keywords are the only place where that can be refused.
options:
  _terms:
    description:
      - C(hosts) gives the group's name, and fails if the inventory and C(--limit) leave it empty.
      - C(serial) gives the checked C(dflash_serial) of the first chosen host. In a deploy, every size but the last
        is stretched over the hosts that have nothing to switch.
      - C(undo_serial) gives C(dflash_serial) with C(dflash_rollback_on_halt), and else one idle batch.
    choices: [hosts, serial, undo_serial]
    required: true
"""

EXAMPLES = """
- name: Switch in batches
  hosts: "{{ lookup('dflash.deploy.rollout', 'hosts') }}"
  serial: "{{ lookup('dflash.deploy.rollout', 'serial') }}"
"""

RETURN = """
_raw:
  description: The keyword's value.
"""

_GROUP = "gpu_hosts"


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Json, **options: Any) -> list[object]:
        group = set(variables.get("groups", {}).get(_GROUP, []))
        chosen = [host for host in variables.get("ansible_play_hosts_all", []) if host in group]
        if terms != ["hosts"]:
            runs = list(runs_of(chosen).values())
            first = runs[0].settings if runs else None
            if first and terms == ["serial"] and first.operation == "deploy":
                return [batch_sizes(runs, first.serial)]
            return [first.serial if first and (terms == ["serial"] or first.rollback_on_halt) else [0]]
        if not chosen and not only_lists_the_playbook():
            raise AnsibleError(
                f"No host was chosen. Name an inventory with -i, put the hosts in its group {_GROUP}, "
                "and check any --limit."
            )
        return [_GROUP]
