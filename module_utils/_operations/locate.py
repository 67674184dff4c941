"""Finding a model that is on the host already, to use it in place."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from .._core.errors import DeployError
from .._core.memo import Memo
from .._core.settings import Settings
from .._core.transfer import Located, Model, Wanted
from .._drafter.layouts import plain_tensors
from .._drafter.vendors import VendorsDrafter
from .._host.accounts import Account
from .._models.hub_cache import cached_snapshots, looks_like_hub_id, repo_of
from .._models.model import Drafter, Target
from .._models.scan import scan
from .._models.shards import read_tensors
from .._records.instance import Instance
from .._records.release import Release
from .survey import survey


def describe(kind: str, path: Path, memo: Memo, skip_scan: bool, sha256: str | None = None) -> Model:
    """Return what the later steps need to know of a model, wherever it lies."""
    if kind == "target":
        target = Target.at(path)
        return Model(str(target.path), target.weights_mib(), **target.facts())
    drafter = checked_drafter(path)
    checksums = drafter.checksums(memo, sha256)
    if not skip_scan:
        scan_once(drafter, memo)
    files = {name: str(file) for name, file in drafter.files().items()}
    return Model(str(drafter.path), drafter.weights_mib(), files=files, checksums=checksums, **drafter.facts())


def checked_drafter(path: Path) -> Drafter:
    """Refuse the wrong kind of file before gigabytes are hashed and sent."""
    drafter = Drafter.at(path)
    tensors = read_tensors(drafter.path)["tensors"]
    if not VendorsDrafter.of(drafter.facts()["config"], tensors):
        plain_tensors(tensors)
    return drafter


def scan_once(drafter: Drafter, memo: Memo) -> None:
    for file in drafter.weights:
        memo.recall(["scan", memo.sha256(file)], functools.partial(scan, file))


def locate(wanted: Wanted, old: Release | None, memo: Memo, check_mode: bool) -> Located:
    if wanted.host_paths:
        paths = [Path(os.path.abspath(os.path.expanduser(path))) for path in wanted.host_paths]
        path = next(filter(os.path.lexists, paths), None)
        if path:
            return Located(describe(wanted.kind, path, memo, check_mode, wanted.sha256))
    served = str(old.profile.options.get("model") or "") if old and wanted.kind == "target" else ""
    source = wanted.source or served
    if not source and old and old.container:
        raise DeployError(f"The model of {old} is inside its container, where vLLM cannot read it. Set dflash_target.")
    if not source:
        raise DeployError("No server runs here whose model could be the target. Set dflash_target.")
    # By its hub id too: the first deploy has resolved that, perhaps to a revision other than the newest.
    is_served = Path(source) == Path(served) or (source == repo_of(Path(served)) and not wanted.on_controller)
    if is_served and os.path.isabs(served) and os.path.exists(served):
        return Located(describe(wanted.kind, Path(served), memo, check_mode))
    if looks_like_hub_id(source) and not wanted.on_controller:
        for snapshot in _snapshots(source, old, with_options=source == served):
            # A cache often holds a part of a model, such as its tokenizer alone.
            with contextlib.suppress(DeployError):
                return Located(describe(wanted.kind, snapshot, memo, check_mode, wanted.sha256))
    if wanted.host_paths:
        raise DeployError(
            f"The {wanted.kind} {wanted.host_paths[0]} does not exist on the host. "
            f"Correct dflash_{wanted.kind}, or unset dflash_{wanted.kind}_remote_src."
        )
    if not wanted.source and not looks_like_hub_id(source):
        raise DeployError(f"The running server's model, {source}, is no longer there. Set dflash_target.")
    return Located(fetch=source)


def target_in_place(settings: Settings, old: Release | None, memo: Memo) -> Model | None:
    """Return the target where finding it takes nothing from the controller. `locate` explains any problem later."""
    source = settings.target
    if source and not (settings.target_remote_src and os.path.isabs(source)):
        return None
    wanted = Wanted("target", source, [source] if source else None)
    with contextlib.suppress(DeployError, OSError):
        return locate(wanted, old, memo, check_mode=True).model
    return None


def hub_environment(old: Release | None) -> tuple[Mapping[str, str], str, Account]:
    """Return the variables, home folder and user by which this host knows the hub: its server's, or else ours."""
    # A container's profile has its paths as the host sees them.
    env = (old.profile.env if old.container else old.launch.env) if old else dict(os.environ)
    account = old.launch.account if old else Account.ours()
    return env, env.get("HOME") or account.home or "/", account


def _snapshots(repo: str, old: Release | None, with_options: bool) -> list[Path]:
    env, home, _ = hub_environment(old)
    return cached_snapshots(repo, env, home, old.profile.options if old and with_options else {})


def find_on_host(settings: Settings, wanted: Wanted, check_mode: bool) -> Located:
    instance = Instance.of(settings)
    instance.lock.refuse_if_held()
    old = survey(instance, settings).predecessor
    found = locate(wanted, old, instance.layout.memo(check_mode), check_mode)
    if found.model and Path(found.model.path).parent == instance.layout.drafters:
        return Located(replace(found.model, is_staged=True))
    return found
