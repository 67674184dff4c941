"""Giving a host back: its original server first, and then the disk."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._core.arguments import Caller
from .._core.errors import DeployError
from .._core.files import PUBLIC, read_record, write_record
from .._core.results import Outcome
from .._core.secrets import redact
from .._core.settings import Settings
from .._cutover.group_unit import GroupUnit
from .._cutover.guard import Guard
from .._cutover.in_use import in_use
from .._host.systemd import boot_links
from .._records.claim import claim, give_up_claim
from .._records.group import Group
from .._records.instance import Instance
from .._records.release import Release, describe
from .._services.choose import own_part, service_for
from .._services.in_place import as_running
from .._services.leading import settle_followers
from .._store.images import discard
from . import owned_files
from .delegated_hooks import require_put_back
from .rollback import roll_back

# What was left for the operator's server is theirs from then on, even if that server is down at the next run.
_LEFT = "dflash-left.json"


def remove(settings: Settings, caller: Caller, check_mode: bool, api_key: str | None = None) -> Outcome:
    instance = Instance.of(settings)
    if not owned_files.is_installed(instance):
        report = _clear(instance, None, None, check_mode)
        # The call that lost contact has done the work.
        return replace(report, result="removed", changed=True) if caller.returning else report
    if not caller.returning:
        _refuse_if_busy(instance)
    if group := Group.followed_by(instance):
        return _leave_group(instance, group, settings, caller, check_mode)
    original = _original(instance, settings.rollback_to)
    # `nothing` waives an original that is down, on which a rollback would fail.
    is_waived = settings.rollback_to == "nothing" and _is_down_on_its_original(instance)
    settings = replace(settings, rollback_to=original.id if original else "nothing")
    if check_mode:
        return _clear(instance, original, roll_back(settings, caller, check_mode, api_key), check_mode)
    # Another deploy may be staging, which takes no lock.
    claim(instance, settings.run, settings.confirm_timeout)
    try:
        restored = None if is_waived else roll_back(settings, caller, check_mode, api_key)
        if restored and restored.failed:
            return replace(restored, note="Nothing was removed.")
        if "put_back" not in caller.hooks_run:
            so_far = replace(restored, result="removed", phases=None).as_result() if restored else {}
            require_put_back(instance, settings, so_far)
        with instance.lock.held(f"a removal by {caller.name}"):
            serving = instance.current()
            if instance.state().pending or (serving and not serving.adopted):
                raise DeployError("Another run has switched this host meanwhile, so nothing was removed. Run again.")
            settle_followers(instance)
            return _clear(instance, serving, restored, check_mode)
    finally:
        give_up_claim(instance, settings.run)


def _leave_group(instance: Instance, group: Group, settings: Settings, caller: Caller, check_mode: bool) -> Outcome:
    """Its head has been given back first, and has put this host back with it."""
    current = instance.current()
    if check_mode:
        return _clear(
            instance, next((each for each in (current, *instance.earlier()) if each and each.adopted), None), None, True
        )
    if current and not current.adopted and settings.rollback_to != "nothing":
        raise DeployError(
            f"It still runs its part of the model group {group.name}, so nothing was removed. Remove the whole group, "
            f"with its head {group.head}. If that host is gone for good, set dflash_rollback_to=nothing."
        )
    with instance.lock.held(f"a removal by {caller.name}"):
        return _clear(instance, current if current and current.adopted else None, None, check_mode)


def _refuse_if_busy(instance: Instance) -> None:
    if pending := instance.state().pending:
        raise DeployError(
            f"A {pending.order.action} by {pending.order.by} is pending, so nothing was removed. "
            "Wait for it to end, or run `dflash-deploy rollback`."
        )
    instance.lock.refuse_if_held()


def _original(instance: Instance, wanted: str) -> Release | None:
    """Choose the server to leave. `nothing` allows a host to end with none, and takes none away."""
    state, current = instance.state(), instance.current()
    if current is None:
        return None
    if current.adopted:
        if wanted != "nothing" and not state.stopped:
            _check_answers(as_running(service_for(instance, current)).release)
        return current
    adopted = {each: release for each in state.earlier if (release := instance.release(each)).adopted}
    if wanted not in ("previous", "original", "nothing", *adopted):
        known = ", ".join(adopted) or "nothing"
        raise DeployError(f"{wanted} is no server of yours on this host. Unset dflash_rollback_to, or use: {known}.")
    if not adopted and wanted != "nothing":
        raise DeployError(
            "This host had no server before its first release, so removal would leave it with none. "
            "If that is what you want, set dflash_rollback_to=nothing."
        )
    return adopted.get(wanted) or next(iter(adopted.values()), None)


def _is_down_on_its_original(instance: Instance) -> bool:
    current = instance.current()
    return bool(current and current.adopted and not instance.state().pending and not current.endpoint.healthy())


def _check_answers(release: Release) -> None:
    try:
        release.endpoint.check_generates()
    except DeployError as error:
        problem = (
            f"{release} does not generate, and the record of how it ran would be lost, so nothing was removed. "
            f"Start it, or remove anyway with dflash_rollback_to=nothing. {error}"
        )
        raise DeployError(redact(problem, release.secrets())) from error


def _clear(instance: Instance, serving: Release | None, restored: Outcome | None, check_mode: bool) -> Outcome:
    layout, releases = instance.layout, instance.releases() if owned_files.is_installed(instance) else []
    others = owned_files.other_instances(instance)
    own, shared = (
        owned_files.of_instance(instance),
        owned_files.shared(layout, {str(each.drafter) for each in releases}),
    )
    earlier = (read_record(layout.root / _LEFT) or {"paths": []})["paths"]
    candidates = [*own, *shared]
    used = in_use(candidates, instance, filter(None, [serving])) if candidates else []
    left = [path for path in candidates if path in used or str(path) in earlier]
    doomed = [path for path in (own if others else [*shared, *own]) if path not in left]
    notes = _notes([each for each in releases if each != serving], others, left)
    if not doomed:
        return Outcome("unchanged", changed=False, note=" ".join(["Nothing is left to remove.", *notes]))
    if not check_mode:
        if left:
            write_record(layout.root / _LEFT, {"paths": sorted({*earlier, *map(str, left)})}, PUBLIC)
        if Group.of(instance):
            GroupUnit(instance).remove()
        for release in releases:
            own_part(instance, release).forget()
        Guard(instance).release()
        # A reload can cost a running container its GPUs, and the next boot forgets the unit as well.
        if not (serving and serving.container):
            Guard(instance).forget()
        for record in (path for path in doomed if path.parent == layout.images):
            if not discard(record):
                notes.append(f"The image sha256:{record.name} is left, since a container or a tag of yours uses it.")
        _delete([*doomed, *([] if others else owned_files.empty_inboxes(layout))], instance)
    restored = restored or Outcome("unchanged")
    return Outcome(
        "would remove" if check_mode else "removed",
        note=" ".join(notes),
        replaced=restored.replaced,
        serving=restored.serving or (describe(serving) if serving else None),
        measured=restored.measured,
        outage_seconds=restored.outage_seconds,
        left=list(map(str, left)),
    )


def _notes(replaced: Sequence[Release], others: Sequence[str], left: Sequence[Path]) -> list[str]:
    notes = []
    if others:
        notes.append(f"Weights and runtimes stay, for the other instances: {', '.join(others)}.")
    if left:
        notes.append(f"Left, since a server of yours uses them: {', '.join(map(str, left))}.")
    for unit in filter(None, (release.unit for release in replaced)):
        if unit.boot_links and not boot_links(unit.name, unit.user):
            notes.append(f"A deploy disabled {unit.name}, and it stays so, since it is not the server that is left.")
    return notes


def _delete(paths: Sequence[Path], instance: Instance) -> None:
    layout = instance.layout
    for path in paths:
        if not path.is_dir() or path.is_symlink():
            path.unlink(missing_ok=True)
        elif path.parent in owned_files.folders(layout) and not path.name.startswith(owned_files.DOOMED):
            shutil.rmtree(path.rename(path.with_name(owned_files.DOOMED + path.name)))
        else:
            shutil.rmtree(path)
    # Only those that held something of ours, and hold nothing now.
    emptied = {folder for path in paths for folder in path.parents if layout.root in (folder, *folder.parents)}
    emptied |= {instance.folder / "logs"} if instance.folder in emptied else set()
    for folder in sorted(emptied, reverse=True):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
