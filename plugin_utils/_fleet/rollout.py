"""Sizing a rollout's batches, and deciding once for each whether it goes on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._core.files import Json
from .._controller.host_run import is_deferred, is_staged, succeeded

HostVars = Mapping[str, Mapping[str, Json]]


def none_is_staged(hostvars: HostVars, chosen: Sequence[str]) -> bool:
    return not any(is_staged(hostvars[host]) for host in chosen)


def batch_sizes(hostvars: HostVars, chosen: Sequence[str], serial: Sequence[str]) -> list[str]:
    """Stretch each size but the last, which repeats, so that only hosts with something to switch fill it.

    Idle hosts ahead of a canary get a batch of their own, since one of them may yet fail and halt the rollout.
    """
    waiting = [_will_switch(hostvars[host]) for host in chosen]
    sizes: list[str] = []
    for size in serial[:-1]:
        places = [place for place, switches in enumerate(waiting) if switches]
        if not places or size == "0":
            return [*sizes, "0"]
        taken = places[: max(_share(size, len(chosen)), 1)]
        sizes += [str(count) for count in (taken[0], taken[-1] + 1 - taken[0]) if count]
        del waiting[: taken[-1] + 1]
    return [*sizes, serial[-1]]


def _will_switch(variables: Mapping[str, Json]) -> bool:
    plan = variables.get("__dflash_release", {})
    return succeeded(plan) and not plan.get("is_running", True)


def batch(hostvars: HostVars, chosen: Sequence[str], hosts: Sequence[str]) -> Json:
    """Say whether too many of the chosen hosts have failed, and by what names a balancer may know this batch."""
    variables = {host: hostvars[host] for host in chosen}
    settings = variables[hosts[0]]["__dflash"]
    failures = sum(map(_has_failed, variables.values())) if settings["operation"] == "deploy" else 0
    switching = (variables[host] for host in hosts if not variables[host].get("__dflash_release", {}).get("is_running"))
    return {
        "halted": failures > _share(settings["max_failures"], len(chosen)),
        "hosts": [_as_backend(each["__dflash"]) for each in switching if "__dflash" in each],
    }


def _as_backend(settings: Json) -> Json:
    return {"names": settings["host_names"], "on_any_port": bool(settings["balancer_backend"])}


def _has_failed(variables: Mapping[str, Json]) -> bool:
    if is_deferred(variables):
        return False
    return not succeeded(variables.get("__dflash_release")) or not succeeded(variables.get("__dflash_outcome", {}))


def _share(amount: str, hosts: int) -> int:
    return hosts * int(amount[:-1]) // 100 if amount.endswith("%") else int(amount)
