"""What a deploy and a rollback share: the lock, a caller that comes back, and their reports."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import replace

from .._agent.archive import install_agent
from .._balancers.rotation import Rotation
from .._core.arguments import BatchHost, Caller
from .._core.errors import DeployError
from .._core.results import Measured, Outcome
from .._core.settings import Settings
from .._cutover.boot import boot_service, settle_boot
from .._cutover.cutover import CANCELLABLE, URGENT, Trials, cut_over, phases_of, resume, return_to_service
from .._cutover.reserve import give_space_back, is_short_of_space
from .._cutover.warming import warm
from .._gate.verify import await_health
from .._records.history import in_words
from .._records.instance import Instance
from .._records.release import Release, describe
from .._records.state import Baseline, Gate, Order
from .._services.base import Service, if_possible
from .._services.choose import service_for
from .._services.leading import warm_followers
from .delegated_hooks import require_take_out
from .early_start import early_start_of
from .membership import refuse_if_follower

# Beyond the starts that a cutover may wait for: draining, VRAM and the probes.
_OTHER_STEPS = 1800
_MOST_TRIALS = 20


@contextlib.contextmanager
def locked(instance: Instance, settings: Settings, action: str, caller: Caller) -> Iterator[None]:
    refuse_if_follower(instance)
    with _lock_for(instance, settings, action, caller):
        # A rollback may need the reserve for its very first record.
        if action in URGENT and is_short_of_space(instance):
            give_space_back(instance)
        with contextlib.suppress(OSError):
            instance.out_of_service.amend(settings)
        if has_been_started_by_hand(instance):
            with if_possible():
                settle_boot(instance, state := replace(instance.state(), stopped=None))
                instance.save_state(state)
        yield


def has_been_started_by_hand(instance: Instance) -> bool:
    state, current = instance.state(), instance.current()
    return bool(current and state.stopped and not state.pending and service_for(instance, current).main_process())


def finish_earlier(instance: Instance, by: str) -> Outcome:
    """End a cutover that was cut short. One that has failed, and has found no server to restore, may give way."""
    report = resume(instance, by)
    if (pending := instance.state().pending) and (not pending.failure or report.serving != describe(None)):
        raise DeployError(f"An earlier {pending.order.action} must end first. {report.msg}")
    return report


def _lock_for(
    instance: Instance, settings: Settings, action: str, caller: Caller
) -> contextlib.AbstractContextManager[None]:
    """Refuse a busy host, unless it is busy with this very call, or with one that a rollback can cancel."""
    purpose, pending = f"a {action} by {caller.name}", instance.state().pending
    cancels = action == "rollback" and pending is not None and pending.order.action in CANCELLABLE
    if not cancels and not caller.returning:
        return instance.lock.held(purpose)

    def cancel() -> None:
        now, holder = instance.state().pending, instance.lock.holder()
        if holder and now and pending and now.order == pending.order and not now.failure:
            holder.signal(signal.SIGTERM)

    starts = _MOST_TRIALS if action == "tune" else 3
    timeout = starts * (pending.order if pending else settings).start_timeout + _OTHER_STEPS
    return instance.lock.held(purpose, timeout, cancel if cancels else None)


def earlier_call(instance: Instance, caller: Caller) -> Outcome | None:
    """Tell a caller that lost contact what became of its call, so that nothing is done twice."""
    state = instance.state()
    if state.pending and state.pending.order.attempt == caller.attempt:
        return resume(instance, caller.name)
    if caller.returning and (ending := instance.history.ending_of(caller.attempt)):
        return replace(Outcome.from_result(ending["report"]), note=f"While contact was lost: {in_words(ending)}")
    if state.committed_attempt == caller.attempt:
        return Outcome("switched", serving=describe(instance.current()))
    return None


def make_current(instance: Instance, found: Release | None) -> None:
    """Bring the record, and what starts at boot, in line with what was found running."""
    state, recorded = instance.state(), instance.current()
    if found:
        instance.add(found)
    if not found or (recorded and recorded.id == found.id) or not (recorded or state.earlier):
        forgotten = set() if found else set(state.passed) - set(state.earlier)
        instance.save_state(
            replace(
                state.without(forgotten), current=found.id if found else None, stopped=state.stopped if found else None
            )
        )
        return
    ours = service_for(instance, recorded) if recorded and not recorded.adopted else None
    if not found.adopted:
        state = state.back_at(found.id, found.id)
    elif recorded and recorded.adopted and not _is_displaced(service_for(instance, recorded), found):
        state = replace(state, current=None).advanced_to(found.id)
    else:
        state = state.advanced_to(found.id)
    if ours:
        # No guard is armed, so the host must never be without a server for its next boot.
        with if_possible():
            (boot_service(instance, state) or ours).enable()
        ours.stop()
    settle_boot(instance, state, [ours.release] if ours else [])
    instance.save_state(state)


def _is_displaced(service: Service, found: Release) -> bool:
    """Such a server stays on the record, since it would come back at the next boot."""
    has_port = service.release.endpoint.port == found.endpoint.port
    return has_port and service.is_enabled() is not None and not service.main_process()


def rotation_of(
    instance: Instance, old: Release | None, new: Release | None, settings: Settings, batch: list[BatchHost] | None
) -> Rotation:
    port, new_port = (release.endpoint.port if release else None for release in (old, new))
    out = instance.out_of_service.recorded()
    return Rotation.find(settings, port, new_port, batch, out.under(settings) if out else None)


def ensure_in_service(instance: Instance) -> None:
    """A host that has nothing to switch is done only once it has made good its return from the last cutover."""
    return_to_service(instance)
    if current := instance.serving():
        try:
            instance.out_of_service.confirm_return()
        except DeployError as error:
            raise DeployError(f"{current} answers, but is not back in service. {error}") from error


def switch(
    instance: Instance,
    settings: Settings,
    caller: Caller,
    action: str,
    target: str | None,
    gate: Gate | None,
    baseline: Baseline,
    in_place_of: str | None = None,
    trials: Trials | None = None,
) -> Outcome:
    # On a full disk, a rollback makes do with the agent that is there.
    with if_possible() if action in URGENT and instance.layout.agent.exists() else contextlib.nullcontext():
        install_agent(instance.layout)
    new = instance.release(target) if target else None
    rotation = Rotation()
    if "stop" in phases_of(action, trials):
        if new:
            warm(new)
            warm_followers(instance, new)
        rotation = rotation_of(instance, instance.current(), new, settings, caller.batch)
        require_take_out(instance, settings, caller)
    limits = (settings.start_timeout, settings.confirm_timeout, settings.drain_timeout, settings.keep_releases)
    order = Order(caller.attempt, caller.name, action, target, gate, baseline, *limits, in_place_of)
    # A restart does not make the last deploy count as done.
    is_unfinished = action not in ("deploy", "rollback") and instance.deploy_is_unfinished()
    report = cut_over(instance, order, rotation, trials, early_start_of(instance, new, settings, action))
    if instance.state().committed_attempt == caller.attempt:
        with if_possible():
            instance.mark_deploy(finished=not is_unfinished)
    return report


def answers(service: Service, timeout: float) -> bool:
    """Wait for one that is loading, as after a reboot."""
    with contextlib.suppress(DeployError):
        if not service.release.endpoint.healthy():
            await_health(service, service.main_process(), timeout)
        return not service.failed_followers()
    return False


def warned(report: Outcome, warnings: list[str]) -> Outcome:
    measured = report.measured or Measured()
    return replace(report, measured=replace(measured, cautions=measured.cautions + warnings)) if warnings else report


def would_switch(old: Release | None, new: str) -> Outcome:
    return Outcome("would switch", replaced=describe(old if old and old.endpoint.healthy() else None), serving=new)


def unchanged(instance: Instance, reason: str | None = None) -> Outcome:
    state, current = instance.state(), instance.current()
    report = Outcome("unchanged", changed=False)
    if state.stopped:
        report = replace(report, serving=describe(None))
    elif current:
        serving = str(current) if current.endpoint.healthy() else f"nothing: {current} does not answer"
        report = replace(report, serving=serving)
    if reason:
        return replace(report, note=" ".join(filter(None, (reason, instance.history.unattended_action()))))
    ending = instance.history.ending_of(state.committed_attempt)
    when = f": {ending['time']}, by {ending['by']}" if ending else ""
    note = f"The figures were measured when it was verified{when}."
    return replace(report, measured=state.measured_of(state.current), note=note)
