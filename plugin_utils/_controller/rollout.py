"""Deciding, once for each batch, whether a rollout goes on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...module_utils._core.files import Json

HostVars = Mapping[str, Mapping[str, Json]]


def succeeded(result: Json | None) -> bool:
    return result is not None and not result.get("failed") and not result.get("unreachable")


def is_deferred(variables: Mapping[str, Json]) -> bool:
    """In check mode, a plan ends at a model that is yet to be downloaded."""
    return any(variables.get(name, {}).get("deferred") for name in ("__dflash_drafter", "__dflash_target"))


def batch(hostvars: HostVars, chosen: Sequence[str], hosts: Sequence[str]) -> Json:
    """Say whether too many of the chosen hosts have failed, and by what names a balancer may know this batch."""
    variables = {host: hostvars[host] for host in chosen}
    settings = variables[hosts[0]]["__dflash"]
    failures = sum(map(_has_failed, variables.values())) if settings["operation"] == "deploy" else 0
    switching = (variables[host] for host in hosts if not variables[host].get("__dflash_release", {}).get("is_running"))
    return {
        "halted": failures > _tolerated(settings["max_failures"], len(chosen)),
        "hosts": [_as_backend(each["__dflash"]) for each in switching if "__dflash" in each],
    }


def _as_backend(settings: Json) -> Json:
    return {"names": settings["host_names"], "on_any_port": bool(settings["balancer_backend"])}


def _has_failed(variables: Mapping[str, Json]) -> bool:
    if is_deferred(variables):
        return False
    return not succeeded(variables.get("__dflash_release")) or not succeeded(variables.get("__dflash_outcome", {}))


def _tolerated(max_failures: str, hosts: int) -> int:
    return hosts * int(max_failures[:-1]) // 100 if max_failures.endswith("%") else int(max_failures)
