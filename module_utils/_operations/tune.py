"""Finding the best draft for a host. It is one cutover, from the release that it finds to that same release."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .._core.arguments import Caller, Staged
from .._core.benchmark import Benchmark
from .._core.errors import DeployError
from .._core.results import Outcome
from .._core.settings import SecretSettings, Settings
from .._cutover.cutover import Trials
from .._gate.bench import Workload
from .._records.claim import refuse_if_claimed
from .._records.fingerprints import note_files
from .._records.instance import Instance
from .._records.release import Release, describe
from .._records.state import Baseline
from .._services.choose import service_for
from .bench import cautions_on
from .candidates import own_choices, plan_candidates
from .launch_checks import Tools
from .outage import Timings
from .survey import survey
from .sweep import OUT_OF_TIME, Sweep
from .switching import earlier_call, locked, make_current, rotation_of, switch, warned
from .trials import in_words, spare_gpus

_GUARD_WAITS = 2


@dataclass(frozen=True)
class Request:
    drafters: Sequence[Staged]
    tools: Tools
    secret: SecretSettings
    workload: Workload
    # How bench found the live server, once that has been done.
    live: Outcome | None = None


def tune(settings: Settings, request: Request, caller: Caller | None, check_mode: bool) -> Outcome:
    """With no caller, only say what it would do."""
    instance = Instance.of(settings)
    if caller is None:
        instance.lock.refuse_if_held()
        return _Tune(instance, settings, request, check_mode).forecast()
    with locked(instance, settings, "tune", caller):
        report = earlier_call(instance, caller) or _Tune(instance, settings, request, check_mode).run(caller)
    return _judged(report, settings, request)


class _Tune:
    def __init__(self, instance: Instance, settings: Settings, request: Request, check_mode: bool) -> None:
        self._instance, self._settings, self._request = instance, settings, request
        refuse_if_claimed(instance, settings.run)
        if pending := instance.state().pending:
            raise DeployError(f"An earlier {pending.order.action} must end first. Run `dflash-deploy status`.")
        found = survey(instance, settings)
        self._old = None if instance.state().stopped else found.old
        if self._old and not self._old.endpoint.healthy():
            raise DeployError(f"{self._old} does not answer. Mend it, or run `dflash-deploy stop`, and tune again.")
        self._planned, ruled_out = plan_candidates(
            found, request.drafters, request.tools, settings, request.secret, check_mode
        )
        if not self._planned:
            raise DeployError(
                "\n".join(["No candidate can be tried.", *(f"- {e.name}: {e.reason}" for e in ruled_out)])
            )
        self._so_far = Benchmark([], str(request.workload), ruled_out=ruled_out)
        # Any of them takes the same GPUs.
        self._spare = spare_gpus(instance, found, self._planned[0].release, settings)
        self._timings: Timings | None = None
        self._way = self._choose_way(self._old)

    def _choose_way(self, old: Release | None) -> str:
        settings = self._settings
        if self._spare is not None:
            return f"on {in_words(self._spare)}, with no outage"
        if old is None:
            return "while the host has no server"
        service_for(self._instance, old).check_startable()
        timings = self._timings = Timings.expected(
            self._instance, old, self._request.drafters[0].target_mib, self._request.workload
        )
        starts = sum(each.release != old for each in self._planned)
        most, least = (math.ceil(timings.for_starts(count)) for count in (starts, min(starts, 2)))
        basis = "by the last start here" if timings.is_restart_timed else "by a guess at each start"
        expected = f"about {most} s {basis}, or longer if the drafts are slow"
        self._so_far = replace(self._so_far, expected_outage_seconds=min(most, settings.tune_outage or most))
        is_covered, why_not = self._has_cover(old)
        if not is_covered and not settings.tune_outage:
            raise DeployError(
                f"A tune would stop {old} for {expected}: it has no spare GPUs to use, and {why_not}. Nothing was "
                "stopped. Allow that with --outage SECONDS, which is dflash_tune_outage."
            )
        if settings.tune_outage and settings.tune_outage < least:
            raise DeployError(
                f"An outage of {settings.tune_outage} s is too short to compare anything and restart {old}. That takes "
                f"about {least} s, and the whole tune {expected}. Nothing was stopped. Allow more, or measure less."
            )
        where = "with the host out of its balancer" if is_covered else "in an outage"
        limit = f" It keeps within {settings.tune_outage} s." * bool(settings.tune_outage)
        return f"{where}. It expects to stop {old} for {expected}.{limit}".removesuffix(".")

    def _has_cover(self, old: Release) -> tuple[bool, str]:
        """Say whether other hosts take its clients meanwhile, and else why not."""
        rotation = rotation_of(self._instance, old, old, self._settings, batch=None)
        if not self._settings.hooks and not any(rotation.backends.values()):
            return False, "no balancer to leave"
        with contextlib.suppress(DeployError):
            rotation_of(self._instance, old, old, replace(self._settings, take_out_last=False), batch=[])
            return True, ""
        return False, "its balancer has no other healthy backend"

    def forecast(self) -> Outcome:
        names = ", ".join(each.candidate.name for each in self._planned)
        note = f"It tries {names}, or those of them that may be the fastest, {self._way}."
        return Outcome("would tune", changed=False, serving=describe(self._old), note=note, benchmark=self._so_far)

    def run(self, caller: Caller) -> Outcome:
        instance, old, live, so_far = self._instance, self._old, self._request.live, self._so_far
        if live and live.benchmark:
            runs = live.benchmark.runs
            # The live server stands for the candidate that it is, which saves a start.
            is_fair = live.serving == describe(old) and not any(run.disturbed is not False for run in runs)
            same = [replace(each.candidate, runs=runs) for each in self._planned if each.release == old and is_fair]
            so_far = replace(so_far, runs=runs, candidates=same)
        sweep = Sweep(self._settings, self._request.workload, self._planned, so_far, self._spare or [], self._timings)
        if old:
            make_current(instance, old)
        if old and old.adopted:
            note_files(instance, old)
        is_beside = self._timings is None or len(so_far.candidates) == len(self._planned)
        # An outage that is allowed covers a balancer's last backend, and has no room for a guard that waits.
        settings = replace(self._settings, take_out_last=bool(self._settings.tune_outage))
        if not is_beside:
            settings = replace(settings, confirm_timeout=min(settings.confirm_timeout, _GUARD_WAITS))
        target, trials = old.id if old else None, Trials(sweep.run, is_beside)
        return switch(instance, settings, caller, "tune", target, None, Baseline(), trials=trials)


def _judged(report: Outcome, settings: Settings, request: Request) -> Outcome:
    found = report.benchmark
    if report.failed:
        return report
    if found is None:
        return replace(report, result="FAILED", failed=True, msg="The tune was cut short, and its figures are lost.")
    warnings = cautions_on(found.runs)
    if choices := own_choices(request.secret):
        warnings.append(f"Take {' and '.join(choices)} out of dflash_vllm_args, or it wins over the advice.")
    if untried := [each.name for each in found.ruled_out if each.reason == OUT_OF_TIME]:
        warnings.append(f"The advice leaves out {' and '.join(untried)}. A longer outage would measure more.")
    if settings.tune_outage and (report.outage_seconds or 0) > settings.tune_outage:
        warnings.append(f"The outage ran past its {settings.tune_outage} s: the restart took longer than expected.")
    report = warned(report, warnings)
    if found.recommended:
        return report
    return replace(report, result="FAILED", failed=True, msg="Too few candidates were measured to give advice.")
