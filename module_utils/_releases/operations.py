"""Deploy and rollback: two ways to choose the release that a cutover makes current."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, replace

from .._core.errors import DeployError
from .._core.files import Json
from .._core.secrets import redact
from .._core.settings import Settings
from .._core.signals import undisturbed
from .._services.choose import service_for
from .cutover import CutoverError, cut_over, restore
from .instance import Instance
from .release import Release, describe
from .state import State
from .survey import survey
from .verify import Gate


def settle(instance: Instance, check_mode: bool) -> str | None:
    """Finish undoing a cutover whose process died, and say so."""
    if instance.state().pending is None:
        return None
    old = instance.current()
    if not check_mode:
        with instance.locked("a restore"), undisturbed():
            try:
                restore(instance)
            except DeployError as error:
                # Giving up the restore lets a deploy mend a host whose old server is broken for good.
                instance.save_state(replace(instance.state(), pending=None))
                message = f"An earlier cutover was cut short, and {old} does not come back. {error}"
                raise DeployError(redact(message, old.secrets() if old else [])) from error
    return f"An earlier cutover was cut short: back to {describe(old)}."


def deploy(settings: Settings, release_id: str, check_mode: bool) -> Json:
    instance = Instance.of(settings)
    with contextlib.nullcontext() if check_mode else instance.locked("a deploy"):
        old = survey(instance, settings).old
        if old and old.id == release_id and _serves(instance, old):
            result = _unchanged(instance, old, "unchanged")
        elif check_mode:
            result = _would_switch(old, f"vLLM+DFlash {release_id}")
        else:
            _make_current(instance, old)
            then = instance.state().after_deploy(release_id)
            result = _switch(instance, instance.release(release_id), Gate.of(settings), then, settings, "deployed")
        if not check_mode and not result.get("failed"):
            instance.mark_deploy(finished=True)
        return result


def roll_back(settings: Settings, check_mode: bool) -> Json:
    instance = Instance.of(settings)
    if not instance.folder.exists():
        return _unchanged(instance, None, "unchanged", "Nothing was ever deployed here.", serving="not surveyed")
    if note := settle(instance, check_mode):
        return {**_unchanged(instance, instance.current(), "restored", note), "changed": True}
    with contextlib.nullcontext() if check_mode else instance.locked("a rollback"):
        state, current = instance.state(), instance.current()
        if reason := _reason_to_stay(instance, settings.rollback_to):
            known = describe(current) if current else "not surveyed"
            return _unchanged(instance, current, "unchanged", reason, serving=known)
        target_id = _rollback_target(state, settings.rollback_to)
        target = instance.release(target_id) if target_id else None
        if check_mode:
            return _would_switch(current, describe(target))
        passed = state.passed.get(target_id or "")
        gate = Gate(**passed["gate"]) if passed else None
        result = _switch(instance, target, gate, state.after_rollback(target_id), settings, "rolled back")
        if not result.get("failed"):
            instance.mark_deploy(finished=True)
        return result


def _reason_to_stay(instance: Instance, wanted: str) -> str | None:
    state, current = instance.state(), instance.current()
    if current is None:
        return "No release of ours is running here."
    if wanted == current.id or (current.adopted and wanted in ("previous", "nothing")):
        return "It is on its original server." if current.adopted else "It is on that release."
    if wanted == "previous" and instance.deploy_is_unfinished():
        way_back = state.earlier[-1] if state.earlier else "nothing"
        return f"The last deploy did not commit here. To go back anyway, set dflash_rollback_to={way_back}."
    return None


def _rollback_target(state: State, wanted: str) -> str | None:
    if wanted == "nothing":
        return None
    if wanted == "previous" and not state.earlier:
        raise DeployError(
            "This host had no server before its current release, so going back would leave it with none. "
            "If that is what you want, set dflash_rollback_to=nothing."
        )
    if wanted != "previous" and wanted not in state.earlier:
        known = ", ".join([*reversed(state.earlier), "nothing"])
        raise DeployError(f"{wanted} is not an earlier release of this host. Set dflash_rollback_to to: {known}.")
    return state.earlier[-1] if wanted == "previous" else wanted


def _serves(instance: Instance, release: Release) -> bool:
    service = service_for(instance, release)
    return bool(service.main_process()) and service.starts_at_boot_as_recorded() and release.endpoint.healthy()


def _make_current(instance: Instance, found: Release | None) -> None:
    """Bring the record in line with what the survey found running."""
    state, recorded = instance.state(), instance.current()
    if found:
        instance.add(found)
    if found and recorded and not recorded.adopted and recorded.id != found.id:
        service_for(instance, recorded).stop()
        instance.save_state(state.after_deploy(found.id))
    else:
        instance.save_state(replace(state, current=found.id if found else None))


def _switch(
    instance: Instance, new: Release | None, gate: Gate | None, then: State, settings: Settings, done: str
) -> Json:
    result = {"changed": True, "replaced": describe(instance.current())}
    try:
        outcome = cut_over(instance, new, gate, then, settings.start_timeout)
    except CutoverError as error:
        return {
            "changed": True,
            "failed": True,
            "msg": str(error),
            "result": "FAILED",
            "serving": describe(error.serving),
            "outage_seconds": error.outage_seconds,
        }
    figures = {"outage_seconds": outcome.outage_seconds, **asdict(outcome.measured)}
    return {**result, "result": done, "serving": describe(new), **figures}


def _would_switch(old: Release | None, new: str) -> Json:
    return {"changed": True, "result": "would switch", "replaced": describe(old), "serving": new}


def _unchanged(
    instance: Instance,
    current: Release | None,
    result: str,
    note: str | None = None,
    serving: str | None = None,
) -> Json:
    measured = instance.state().passed.get(current.id, {}).get("measured", {}) if current else {}
    if measured and not note:
        note = "The figures were measured when it was deployed."
    else:
        measured = {}
    return {
        "changed": False,
        "result": result,
        "serving": serving or describe(current),
        "note": note,
        **measured,
    }
