"""Sizing a rollout's batches, and deciding once for each whether it goes on."""

from collections.abc import Container, Sequence

from ...module_utils._core.arguments import BatchHost
from ...module_utils._core.files import Json
from ...module_utils._core.serial import to_json
from .._controller.host_run import HostRun, runs_of


def none_is_staged(inventory: Container[str], chosen: Sequence[str]) -> bool:
    return not any(run.is_staged for run in runs_of(host for host in chosen if host in inventory).values())


def batch_sizes(runs: Sequence[HostRun], serial: Sequence[str]) -> list[str]:
    """Stretch each size but the last, which repeats, so that only hosts with something to switch fill it.

    Idle hosts ahead of a canary get a batch of their own, since one of them may yet fail and halt the rollout.
    """
    waiting = [run.plan is not None and not run.plan.is_running for run in runs]
    sizes: list[str] = []
    for size in serial[:-1]:
        places = [place for place, switches in enumerate(waiting) if switches]
        if not places or size == "0":
            return [*sizes, "0"]
        taken = places[: max(_share(size, len(runs)), 1)]
        sizes += [str(count) for count in (taken[0], taken[-1] + 1 - taken[0]) if count]
        del waiting[: taken[-1] + 1]
    return [*sizes, serial[-1]]


def batch(inventory: Container[str], chosen: Sequence[str], hosts: Sequence[str]) -> Json:
    """Say whether too many of the chosen hosts have failed, and by what names a balancer may know this batch."""
    runs = runs_of(host for host in chosen if host in inventory)
    settings = runs[hosts[0]].settings
    failures = sum(map(_has_failed, runs.values())) if settings.operation == "deploy" else 0
    switching = (run.settings for host, run in runs.items() if host in hosts and not (run.plan and run.plan.is_running))
    return {
        "halted": failures > _share(settings.max_failures, len(chosen)),
        "hosts": [to_json(BatchHost(each.host_names, bool(each.balancer_backend))) for each in switching],
    }


def _has_failed(run: HostRun) -> bool:
    return not run.deferred and (run.plan is None or bool(run.last_switch and run.last_switch.failed))


def _share(amount: str, hosts: int) -> int:
    return hosts * int(amount[:-1]) // 100 if amount.endswith("%") else int(amount)
