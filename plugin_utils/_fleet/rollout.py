"""Sizing a rollout's batches, and deciding once for each whether it goes on."""

from collections.abc import Collection, Container, Sequence

from ...module_utils._core.arguments import BatchHost
from ...module_utils._core.files import Json
from ...module_utils._core.serial import to_json
from ...module_utils._core.settings import Settings
from .._controller.host_run import HostRun, runs_of


def none_is_staged(inventory: Container[str], chosen: Sequence[str]) -> bool:
    return not any(run.is_staged for run in runs_of(host for host in chosen if host in inventory).values())


def batch_sizes(runs: Sequence[HostRun], serial: Sequence[str]) -> list[str]:
    """Stretch each size but the last, which repeats, so that only hosts with something to switch fill it.

    Idle hosts ahead of a canary get a batch of their own, since one of them may yet fail and halt the rollout.
    """
    waiting = [run.must_switch for run in runs]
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
    """Say whether the rollout goes on, whether it needs a canary, and by what names a balancer may know this batch."""
    runs = runs_of(host for host in chosen if host in inventory)
    tried = [run for run in runs.values() if run.must_switch and run.last_switch]
    switching = (run.settings for host, run in runs.items() if host in hosts and not (run.plan and run.plan.is_running))
    # A plan shows what each host would get, whatever is wrong with the others.
    halted = not runs[hosts[0]].check_mode and is_halted(runs[hosts[0]].settings, runs.values(), len(chosen))
    return {
        "halted": halted,
        "needs_canary": not halted and bool(tried) and not any(map(_has_passed, tried)),
        "hosts": [to_json(BatchHost(each.host_names, bool(each.balancer_backend))) for each in switching],
    }


def is_next_canary(host: str, chosen: Sequence[str], hosts: Sequence[str]) -> bool:
    """Ask this for one host of a batch at a time, once the hosts before it have ended."""
    run = HostRun.of(host)
    if not run or not run.must_switch or any(map(_has_passed, filter(None, map(HostRun.of, hosts)))):
        return False
    return not is_halted(run.settings, runs_of(chosen).values(), len(chosen))


def first_alike(host: str, hosts: Sequence[str]) -> str:
    """Return the first host with this one's hardware and models."""

    def kind(run: HostRun) -> list[object]:
        names = ("drafter", "target", "tune_drafters", "concurrency", "vllm_version", "bench_prompts")
        return [run.hardware, len(run.settings.gpus), *(getattr(run.settings, name) for name in names)]

    own = HostRun.of(host)
    return next((each for each in hosts if own and (run := HostRun.of(each)) and kind(run) == kind(own)), host)


def compiled_alike(host: str, hosts: Sequence[str]) -> str | None:
    """Return the first host whose compile caches would serve this one, which has yet to switch."""
    own = HostRun.of(host)
    if not (own and own.plan and own.plan.cache_key and own.must_switch):
        return None
    key, runs = own.plan.cache_key, ((other, run) for other in hosts if (run := HostRun.of(other)))
    return next((other for other, run in runs if _has_compiled(run, key)), None)


def _has_compiled(run: HostRun, key: str) -> bool:
    if not (run.plan and run.plan.cache_key == key and run.settings.share_compile_caches):
        return False
    return _has_passed(run) or run.plan.outcome is not None


def is_halted(settings: Settings, runs: Collection[HostRun], chosen: int) -> bool:
    failures = sum(map(_has_failed, runs)) if settings.operation in ("deploy", "restart") else 0
    return failures > _share(settings.max_failures, chosen)


def _has_passed(run: HostRun) -> bool:
    return run.must_switch and run.last_switch is not None and not run.last_switch.failed


def _has_failed(run: HostRun) -> bool:
    if run.plan is None and run.settings.operation == "deploy":
        return not run.deferred or bool(run.failure)
    # Undoing a host that has failed does not take its failure back.
    return any(step.failed for step in [step for step in run.steps if step.outcome][-2 if run.undone else -1 :])


def _share(amount: str, hosts: int) -> int:
    return hosts * int(amount[:-1]) // 100 if amount.endswith("%") else int(amount)
