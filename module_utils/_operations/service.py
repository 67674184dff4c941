"""Stopping, starting and restarting the current release. Each is a cutover, with its drain, its gate and its guard."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from .._core.arguments import Caller
from .._core.errors import DeployError
from .._core.results import Outcome
from .._core.settings import Settings
from .._cutover.boot import settle_boot
from .._records.instance import Instance
from .._records.release import Release, client_changes, describe
from .._services.choose import service_for
from .._services.in_place import as_running, in_place_of
from .membership import refuse_if_follower
from .switching import (
    answers,
    earlier_call,
    ensure_in_service,
    finish_earlier,
    has_been_started_by_hand,
    locked,
    make_current,
    rotation_of,
    switch,
    unchanged,
    warned,
    would_switch,
)


def control(action: str, settings: Settings, caller: Caller, check_mode: bool, api_key: str | None = None) -> Outcome:
    instance = Instance.of(settings)
    refuse_if_follower(instance)
    _recorded(instance, action)
    with contextlib.nullcontext() if check_mode else locked(instance, settings, action, caller):
        if not check_mode and (report := earlier_call(instance, caller)):
            return report
        if pending := instance.state().pending:
            if check_mode:
                return Outcome(f"would {action}", note=f"First the pending {pending.order.action} would be ended.")
            report = finish_earlier(instance, caller.name)
            # A stop is how to end the guard's attempts.
            if instance.state().pending and action != "stop":
                return report
        release = _running(instance, _recorded(instance, action), action, check_mode)
        if check_mode:
            rotation_of(instance, release, None, settings, caller.batch)
        if action == "stop":
            return _stop(instance, release, settings, caller, check_mode)
        report = _start(instance, release, action, settings, caller, check_mode)
        key = api_key or release.endpoint.api_key
        return report if report.failed else warned(report, client_changes(release, release, key))


def _recorded(instance: Instance, action: str) -> Release:
    """After a rollback to nothing, that is the one that served last."""
    if release := instance.current() or next(iter(instance.earlier()), None):
        return release
    if pending := instance.state().pending:
        return instance.release(str(pending.order.target))
    raise DeployError(f"No server is on record here, so there is none to {action}. Deploy first.")


def _running(instance: Instance, recorded: Release, action: str, check_mode: bool) -> Release:
    """A release of ours that was started on a read-only disk is taken as current. Someone else's server is not."""
    found = in_place_of(instance, recorded)
    if found and found.adopted:
        raise DeployError(
            f"{found} runs in place of {recorded}, so there was no {action}. "
            "Run `dflash-deploy rollback` to keep it, or deploy to replace it."
        )
    service = as_running(service_for(instance, found or recorded))
    if not check_mode and service.release.id != instance.state().current and service.main_process():
        make_current(instance, service.release)
    return service.release


def _stop(instance: Instance, release: Release, settings: Settings, caller: Caller, check_mode: bool) -> Outcome:
    state = instance.state()
    if not state.serving and not state.pending and not has_been_started_by_hand(instance):
        note = f"It was {state.stopped}." if state.stopped else "A rollback to nothing has stopped its server."
        return _stays_stopped(instance, release, note, check_mode)
    if check_mode:
        return replace(would_switch(release, describe(None)), result="would stop")
    return switch(instance, settings, caller, "stop", None, None, state.load_of(None))


def _stays_stopped(instance: Instance, release: Release, note: str, check_mode: bool) -> Outcome:
    """A start that could not be recorded has left its server enabled, and so may the operator."""
    if not service_for(instance, release).starts_at_boot():
        return Outcome("unchanged", changed=False, serving=describe(None), note=note)
    if not check_mode:
        settle_boot(instance, instance.state(), [release])
    note = f"{note} {release} was set to start at boot."
    return Outcome("would stop" if check_mode else "stopped", serving=describe(None), note=note)


def _start(
    instance: Instance, release: Release, action: str, settings: Settings, caller: Caller, check_mode: bool
) -> Outcome:
    state, service = instance.state(), service_for(instance, release)
    is_running = bool(service.main_process())
    if action == "restart" and not state.serving and not is_running:
        return _stays_stopped(instance, release, "It is stopped. Use start.", check_mode)
    if action == "start" and is_running and answers(service, 0 if check_mode else settings.start_timeout):
        if not check_mode:
            ensure_in_service(instance)
        return unchanged(instance, "It is running.")
    try:
        service.check_startable()
    except DeployError as error:
        raise DeployError(f"{'Nothing was stopped. ' * is_running}{error}") from error
    if check_mode:
        return replace(would_switch(release, str(release)), result=f"would {action}")
    gate, load = state.gate_of(release.id), state.load_of(release.id)
    return replace(switch(instance, settings, caller, action, release.id, gate, load), replaced=None)
