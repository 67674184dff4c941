"""Recording the new release, after every check that can be made while the old server serves."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from .._agent.archive import agent_archive
from .._core.errors import DeployError
from .._core.files import Json, holds, make_folder, write_atomically
from .._core.layout import Layout
from .._core.secrets import redact
from .._core.settings import SecretSettings, Settings
from .._host.accounts import Account
from .._host.ports import check_address
from .._runtime.existing import version_of
from .._services.supervised import supervisor_library
from .instance import Instance
from .plan import Placement, Staged, plan_release
from .release import Release
from .survey import survey


@dataclass(frozen=True)
class Tools:
    """What runs the server."""

    service_manager: str
    supervisor_sources: dict[str, str]

    def files(self, layout: Layout) -> dict[Path, bytes]:
        library = supervisor_library(layout)
        sources = {library / name: text.encode() for name, text in self.supervisor_sources.items()}
        return {layout.agent: agent_archive(), **sources}


def stage_release(settings: Settings, secret: SecretSettings, staged: Staged, tools: Tools, check_mode: bool) -> Json:
    instance = Instance.of(settings)
    instance.lock.refuse_if_held()
    found = survey(instance, settings)
    placement = _placement(instance, found.old, tools.service_manager)
    release = plan_release(found, staged, placement, settings, secret)
    _check_address(release, found.old)
    if not check_mode:
        _make_home(placement)
        _check_access(release, staged)
    if os.path.exists(staged.vllm_command):
        # The options depend on vLLM's version, and asking for that takes the planned environment.
        staged = replace(staged, vllm_version=version_of(release.launch, instance.layout.memo(check_mode)))
        release = plan_release(found, staged, placement, settings, secret)
    stale = {path: content for path, content in tools.files(instance.layout).items() if not holds(path, content)}
    changed = bool(stale) or not instance.has(release)
    if not check_mode:
        for path, content in stale.items():
            write_atomically(path, content)
        instance.add(release)
    return {
        "changed": changed,
        "id": release.id,
        "command": redact(shlex.join(release.launch.argv), release.secrets()),
        "user": placement.account.name,
        "address": str(release.endpoint),
    }


def _placement(instance: Instance, old: Release | None, service_manager: str) -> Placement:
    account = old.launch.account if old else Account.ours()
    # vLLM keeps its compile caches under HOME, and a service's user often has none.
    homes = (old.profile.env.get("HOME") if old else None, account.home)
    usable = (home for home in homes if home and os.path.isdir(home) and account.may(os.W_OK, home))
    home = next(usable, str(instance.folder / f"home-{account.uid}"))
    return Placement(service_manager, account, home)


def _make_home(placement: Placement) -> None:
    home = Path(placement.home)
    if not home.exists():
        make_folder(home.parent)
        home.mkdir(mode=0o700)
        os.chown(home, placement.account.uid, placement.account.gid)


def _check_address(release: Release, old: Release | None) -> None:
    inherits_port = old is not None and old.endpoint.port == release.endpoint.port
    check_address(release.endpoint.listen, 0 if inherits_port else release.endpoint.port)


def _check_access(release: Release, staged: Staged) -> None:
    account = release.launch.account
    needed = [Path(staged.target) / "config.json", *Path(staged.drafter).iterdir()]
    needed += sorted(Path(staged.target).glob("*.safetensors"))
    for path in needed:
        if not account.may(os.R_OK, path):
            raise DeployError(
                f"vLLM will run as {account.name}, like the old server, and that user cannot read "
                f"{path.resolve()}. Open the file and the folders above it to that user."
            )
