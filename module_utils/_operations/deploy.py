"""Making a staged release current, unless it is already."""

from __future__ import annotations

from dataclasses import replace

from .._core.arguments import Caller
from .._core.errors import DeployError
from .._core.results import Outcome
from .._core.secrets import redact
from .._core.settings import Settings
from .._gate.baseline import load_to_hold, take_baseline
from .._gate.verify import verify
from .._gpus.nvidia import Gpu
from .._records.claim import give_up_claim
from .._records.fingerprints import note_files
from .._records.instance import Instance
from .._records.release import Release
from .._records.state import Gate, State
from .._services.choose import service_for
from .delegated_hooks import needs_take_out, require_take_out
from .survey import survey
from .switching import (
    answers,
    earlier_call,
    ensure_in_service,
    finish_earlier,
    locked,
    make_current,
    rotation_of,
    switch,
    unchanged,
    would_switch,
)
from .trials import in_words, spare_gpus, trial_before_deploy


def settle(instance: Instance, check_mode: bool) -> str | None:
    """See to its end a cutover whose worker died, sooner than the guard would, and say how it ended."""
    instance.lock.refuse_if_held()
    if instance.state().pending is None:
        return None
    if check_mode:
        return "An earlier cutover was cut short. A real run would first verify or undo it."
    with instance.lock.held("a deploy"):
        if instance.state().pending is None:
            return None
        report = finish_earlier(instance, "the next deploy")
    return f"An earlier cutover was cut short. {report.msg or 'It has passed, and is committed.'}"


def deploy(settings: Settings, release_id: str, caller: Caller, check_mode: bool) -> Outcome:
    instance = Instance.of(settings)
    if check_mode:
        old = survey(instance, settings).old
        if old and old.id == release_id and _serves(instance, old):
            return unchanged(instance)
        rotation_of(instance, old, None, settings, caller.batch)
        _check_way_back(instance, old, release_id)
        return would_switch(old, f"{'vLLM+DFlash' if settings.speculation else 'plain vLLM'} {release_id}")
    with locked(instance, settings, "deploy", caller):
        give_up_claim(instance, settings.run)
        if report := earlier_call(instance, caller):
            return report
        # One that could not be undone gives way to this deploy, which may be the cure.
        if (pending := instance.state().pending) and (pending.fallback or not pending.failure):
            finish_earlier(instance, caller.name)
        found = survey(instance, settings)
        old = found.old
        if old and old.id == release_id and _serves(instance, old) and not instance.state().pending:
            make_current(instance, old)
            instance.mark_deploy(finished=True)
            ensure_in_service(instance)
            return _hold_to_gate(instance, old, settings)
        _check_way_back(instance, old, release_id)
        # The baseline is too slow to take twice. Only a server that is on the record is put back.
        if needs_take_out(settings, caller):
            make_current(instance, old)
            require_take_out(instance, settings, caller)
        new = instance.release(release_id)
        baseline = take_baseline(old, new, settings)
        make_current(instance, old)
        if old and old.adopted and old.endpoint.healthy():
            note_files(instance, old)
        # With no server to spare an outage, a trial would only make that longer.
        is_wanted = settings.use_spare_gpus and old and old.endpoint.healthy() and not instance.state().pending
        spare = spare_gpus(instance, found, new, settings) if is_wanted else None
        trials = None if spare is None else trial_before_deploy(instance, new, spare, settings, baseline, caller)
        report = switch(instance, settings, caller, "deploy", release_id, Gate.of(settings), baseline, trials=trials)
        return report if spare is None or report.failed else replace(report, note=_passed_first(report, spare))


def _passed_first(report: Outcome, spare: list[Gpu]) -> str:
    return " ".join(filter(None, (f"It passed the gate on {in_words(spare)} first.", report.note)))


def _check_way_back(instance: Instance, old: Release | None, release_id: str) -> None:
    """The survey has checked an adopted server. Ours is checked here, since staging may have mended it."""
    if old and not old.adopted and old.id != release_id and answers(service := service_for(instance, old), 0):
        try:
            service.check_startable()
        except DeployError as error:
            raise DeployError(
                f"Nothing was stopped, since a failed deploy would have no way back. {error} "
                "Or stop the server yourself, and deploy again."
            ) from error


def confirm_unchanged(instance: Instance, release: Release, settings: Settings, check_mode: bool) -> Outcome | None:
    """End a deploy that has nothing to do, which spares it the cutover's round trip."""
    state = instance.state()
    settled = state.pending is None and instance.out_of_service.is_over()
    if settings.stops_after != "cutover" or not settled or not _has_passed(state, release, settings):
        return None
    if state.serving != release.id or not _serves(instance, release):
        return None
    if not check_mode:
        give_up_claim(instance, settings.run)
        instance.mark_deploy(finished=True)
    return unchanged(instance)


def _serves(instance: Instance, release: Release) -> bool:
    service = service_for(instance, release)
    runs = bool(service.main_process()) and service.is_enabled() is not False
    return runs and release.endpoint.healthy() and not service.failed_followers()


def _has_passed(state: State, release: Release, settings: Settings) -> bool:
    """A load that nobody has asked for is no reason to try a serving release again."""
    is_same_load = state.load_of(release.id).concurrency == load_to_hold(release, settings).concurrency
    return state.gate_of(release.id) == Gate.of(settings) and (is_same_load or not settings.concurrency)


def _hold_to_gate(instance: Instance, release: Release, settings: Settings) -> Outcome:
    """A release that serves already is verified again, without a restart, if the gate has changed."""
    state, gate = instance.state(), Gate.of(settings)
    if _has_passed(state, release, settings):
        return unchanged(instance)
    service = service_for(instance, release)
    try:
        measured = verify(service, service.main_process(), gate, load_to_hold(release, settings))
    except DeployError as error:
        problem = f"{release} is left serving, but does not pass the changed gate. {error}"
        raise DeployError(redact(problem, release.secrets())) from error
    instance.save_state(state.having_passed(release.id, gate, measured))
    return Outcome("verified", changed=False, serving=str(release), measured=measured)
