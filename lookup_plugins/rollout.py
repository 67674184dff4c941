from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..module_utils._core.files import Json
from ..module_utils._core.settings import DEFAULT_GROUP
from ..plugin_utils._controller.ansible_internals import only_lists_the_playbook
from ..plugin_utils._controller.host_run import runs_of
from ..plugin_utils._fleet.groups import without_followers
from ..plugin_utils._fleet.pattern import hosts_in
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
      - C(hosts) gives C(dflash_hosts), and fails if the inventory and C(--limit) leave it empty.
      - C(heads) is the same, less the followers of model groups, which their heads switch.
      - C(fleet) lists the hosts that C(dflash_hosts) names, whatever C(--limit) says.
      - C(serial) gives the checked C(dflash_serial) of the first chosen host. In a deploy, every size but the last
        is stretched over the hosts that have nothing to switch.
      - C(undo_serial) gives C(dflash_serial) with C(dflash_rollback_on_halt), and else one idle batch.
    choices: [hosts, heads, fleet, serial, undo_serial]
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

_NAME = "dflash_hosts"


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: Json, **options: Any) -> list[object]:
        pattern = self._pattern(variables)
        fleet = hosts_in(pattern, variables.get("groups", {}))
        # While its `hosts` is still a template, a play counts every host that --limit leaves as its own.
        allowed = set(fleet if terms == ["fleet"] else variables.get("ansible_play_hosts_all", []))
        chosen = [host for host in fleet if host in allowed]
        if terms in (["serial"], ["undo_serial"]):
            runs = list(without_followers(runs_of(chosen)).values())
            first = runs[0].settings if runs else None
            if first and terms == ["serial"] and first.operation == "deploy":
                return [batch_sizes(runs, first.serial)]
            return [first.serial if first and (terms == ["serial"] or first.rollback_on_halt) else [0]]
        if not chosen and not only_lists_the_playbook():
            raise AnsibleError(
                f"No host was chosen. Name an inventory with -i, put the hosts in its group {DEFAULT_GROUP} or name "
                "theirs with -e dflash_hosts=GROUP, and check any --limit."
                if pattern == DEFAULT_GROUP
                else f"No host was chosen. Check dflash_hosts, which is {pattern}, the inventory and any --limit."
            )
        if terms == ["heads"] and not only_lists_the_playbook():
            checked = runs_of(chosen)
            if followers := checked.keys() - without_followers(checked).keys():
                return [[host for host in chosen if host not in followers]]
        return [fleet if terms == ["fleet"] else pattern]

    def _pattern(self, variables: Json) -> str:
        pattern = self._templar.template(variables.get(_NAME, DEFAULT_GROUP))
        # Unlike other settings it has no default when empty: an unset shell variable must not choose the whole fleet.
        if not isinstance(pattern, str) or not pattern.strip():
            raise AnsibleError(f"{_NAME} must be a group or a pattern, such as llm or llm:!gpu3, not {pattern!r}.")
        return pattern
