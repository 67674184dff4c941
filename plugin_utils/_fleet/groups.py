"""Which hosts serve one model together. To a rollout, a group is its head."""

import secrets
from collections.abc import Collection, Iterable, Mapping, Sequence

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from ...module_utils._core.ranks import GroupRequest
from ...module_utils._core.setting import READ_ONLY
from ...module_utils._core.settings import Settings
from .._controller.host_run import HostRun

VARIABLE = "dflash_model_group"


def members_by_group(hostvars: Mapping[str, Json], hosts: Iterable[str]) -> dict[str, list[list[str]]]:
    """Return each group's hosts in order, as Settings has them."""
    groups: dict[str, list[list[str]]] = {}
    for host in dict.fromkeys(hosts):
        if (name := hostvars[host].get(VARIABLE)) not in (None, ""):
            groups.setdefault(str(name), []).append([host, str(hostvars[host].get("ansible_host", host))])
    return groups


def place_in(members: Sequence[list[str]], host: str, chosen: Collection[str], name: str, operation: str) -> Json:
    """Return the settings that follow from the group."""
    names = [each for each, _ in members]
    if host not in names:
        raise DeployError(f"{VARIABLE} must be set in the inventory or with -e, where every host's can be read.")
    if (left_out := [each for each in names if each not in chosen]) and operation not in READ_ONLY:
        raise DeployError(
            f"The model group {name} switches as one, and --limit or dflash_hosts leaves out {', '.join(left_out)}. "
            f"Choose all of it: {','.join(names)}."
        )
    if names[1:] and operation == "tune":
        raise DeployError(
            f"The model group {name} cannot be tuned, since a trial runs on one host. Use bench, and deploy with "
            "another dflash_speculative_tokens."
        )
    return {"group_hosts": members, "place": names.index(host)} if names[1:] else {}


def without_followers(runs: Mapping[str, HostRun]) -> dict[str, HostRun]:
    return {host: run for host, run in runs.items() if not run.settings.place}


def request_of(settings: Settings) -> GroupRequest | None:
    """Return what a rank needs of the others in order to be staged, or None while it waits on a download."""
    head, *followers = (HostRun.of(host) for host, _ in settings.group_hosts)
    names = [host for host, _ in settings.group_hosts]
    if head is None or head.lead is None:
        if settings.place and not (head and head.deferred):
            raise DeployError(f"Its head, {names[0]}, has no plan for it to follow. Mend that host first.")
        return None
    if settings.place:
        return GroupRequest(head.lead, offered_key=secrets.token_hex(32))
    if any(run and run.deferred for run in followers):
        return None
    if missing := [name for name, run in zip(names[1:], followers, strict=True) if not (run and run.joined)]:
        raise DeployError(
            f"Its follower {missing[0]} could not be staged, so the group is left as it is. Mend that host."
        )
    return GroupRequest(head.lead, [run.joined for run in followers if run and run.joined])
