"""One named server on a host, and the files that record its releases."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from .._balancers.out_of_service import OutOfService
from .._core.errors import DeployError
from .._core.files import Json, damaged, make_folder, read_record, write_record
from .._core.layout import SYSTEM_ROOT, Layout
from .._core.settings import Settings
from .._engines import early_start_script
from .history import History
from .lock import Lock
from .progress import FILE_NAME, Progress
from .release import FORMAT as RELEASE_FORMAT
from .release import Release
from .state import FORMAT as STATE_FORMAT
from .state import State

T = TypeVar("T")


class DeployedAsRootError(DeployError):
    pass


def _load(path: Path, build: Callable[[Json], T], newest: int) -> T | None:
    record = read_record(path, newest)
    try:
        return None if record is None else build(record)
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(path, error) from error


@dataclass(frozen=True)
class Instance:
    layout: Layout
    name: str

    @classmethod
    def of(cls, settings: Settings) -> Instance:
        return cls.at(settings.root, settings.instance)

    @classmethod
    def at(cls, root: str | None, name: str) -> Instance:
        instance, as_root = cls(Layout.at(root), name), cls(Layout(SYSTEM_ROOT), name)
        if not root and not instance.folder.exists() and os.path.exists(as_root.folder):
            raise DeployedAsRootError(f"This host was deployed as root, in {SYSTEM_ROOT}. Set ansible_become: true.")
        return instance

    @property
    def folder(self) -> Path:
        return self.layout.instances / self.name

    def neighbours(self) -> list[Instance]:
        names = sorted(path.name for path in self.layout.instances.glob("*") if path.is_dir())
        return [Instance(self.layout, name) for name in names if name != self.name]

    def state(self) -> State:
        state = _load(self.folder / "state.json", State.from_record, STATE_FORMAT) or State()
        if state.passed and not state.current and not state.earlier:
            # A rollback to nothing once emptied the way back.
            return replace(state, earlier=[*(each.id for each in self.releases() if each.adopted), *state.passed])
        return state

    def save_state(self, state: State) -> None:
        write_record(self.folder / "state.json", state.to_record())

    @property
    def early_start_script(self) -> Path:
        return self.folder / early_start_script.FILE

    def release_file(self, release_id: str) -> Path:
        return self.folder / "releases" / f"{release_id}.json"

    def release(self, release_id: str) -> Release:
        release = _load(self.release_file(release_id), Release.from_record, RELEASE_FORMAT)
        if release is None:
            raise damaged(self.folder, f"{self.release_file(release_id)} is missing")
        return release

    def releases(self) -> list[Release]:
        return [self.release(path.stem) for path in sorted(self.folder.glob("releases/*.json"))]

    def secrets(self) -> list[str]:
        return [secret for release in self.releases() for secret in release.secrets()]

    def current(self) -> Release | None:
        release_id = self.state().current
        return self.release(release_id) if release_id else None

    def serving(self) -> Release | None:
        """Return the current release, unless it has been stopped on purpose."""
        release_id = self.state().serving
        return self.release(release_id) if release_id else None

    def earlier(self, state: State | None = None) -> list[Release]:
        """Return the way back, newest first."""
        return [self.release(each) for each in reversed((state or self.state()).earlier)]

    def has(self, release: Release) -> bool:
        return self.release_file(release.id).exists()

    def add(self, release: Release) -> None:
        if not self.has(release):
            write_record(self.release_file(release.id), release.to_record())

    def log_file(self, name: str) -> Path:
        """Engines print their arguments, keys included, so the folder is private."""
        folder = self.folder / "logs"
        make_folder(self.folder)
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder / f"{name}.log"

    @property
    def _unfinished_marker(self) -> Path:
        return self.folder / "unfinished-deploy.json"

    def deploy_is_unfinished(self) -> bool:
        # A commit ends the mark by changing the state alone, so no crash can come between the two.
        return read_record(self._unfinished_marker) == {"since": self.state().committed_attempt}

    def mark_deploy(self, *, finished: bool) -> None:
        """Keep a mark while a deploy is under way, so that rollback leaves alone a host it never switched."""
        state = self.state()
        if finished:
            self._unfinished_marker.unlink(missing_ok=True)
        elif state.current:
            write_record(self._unfinished_marker, {"since": state.committed_attempt})

    @property
    def lock(self) -> Lock:
        return Lock(self.folder / "lock")

    @property
    def history(self) -> History:
        return History(self.folder / "history.jsonl")

    @property
    def progress(self) -> Progress:
        return Progress(self.folder / FILE_NAME)

    @property
    def out_of_service(self) -> OutOfService:
        return OutOfService(self.folder / "out-of-service.json", self._serving_port)

    def _serving_port(self) -> int | None:
        current = self.current()
        return current.endpoint.port if current else None

    def is_due_back(self) -> bool:
        """Say whether it is out of its balancers though it has a server. With none, it stays out until the next."""
        return self.out_of_service.exists() and self.state().serving is not None
