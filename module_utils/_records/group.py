"""A host's place in a model group. The head's own state is the group's, and a follower does as it is told."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json, read_record, write_record
from .._core.ranks import Follower
from .._core.serial import from_json, to_json
from .._host import signed_calls
from .instance import Instance
from .release import Release

FILE_NAME = "group.json"
_LOOK_TIMEOUT = 20


class RankUnreachable(DeployError):
    pass


@dataclass(frozen=True)
class Group:
    name: str
    port: int
    head: str
    head_address: str
    # On a follower, itself. On the head, all of them, by rank.
    followers: list[Follower]
    is_head: bool
    start_timeout: int = 0

    @classmethod
    def of(cls, instance: Instance) -> Group | None:
        record = read_record(instance.folder / FILE_NAME)
        return from_json(cls, record) if record else None

    @classmethod
    def led_by(cls, instance: Instance) -> Group | None:
        return group if (group := cls.of(instance)) and group.is_head else None

    @classmethod
    def followed_by(cls, instance: Instance) -> Group | None:
        return group if (group := cls.of(instance)) and not group.is_head else None

    def save(self, instance: Instance) -> None:
        write_record(instance.folder / FILE_NAME, to_json(self))

    def parts(self, release: Release | None) -> list[tuple[Follower, str | None]]:
        """Return the release that each follower runs while the head runs this one. None is for no server."""
        if release and release.adopted:
            return [(each, each.original if each.rank < release.rank[1] else None) for each in self.followers]
        ids = dict(enumerate((release and release.launch.followers) or [], 1))
        return [(each, ids.get(each.rank)) for each in self.followers]

    def ask(self, follower: Follower, order: str, timeout: float = _LOOK_TIMEOUT, **arguments: object) -> Json:
        address, request = (follower.address, self.port), {"order": order, "arguments": arguments}
        try:
            answer = signed_calls.call(address, self.head_address, follower.key, request, timeout)
        except OSError as error:
            raise RankUnreachable(
                f"{follower} cannot be reached from its head, on {follower.address}:{self.port} ({error})."
            ) from error
        if "error" in answer:
            raise DeployError(f"{follower}: {answer['error']}")
        return answer


@dataclass(frozen=True)
class Started:
    """The processes that were started together. A rank that has started again on its own is of no use to the others."""

    release: str = ""
    # By rank on the head. A follower has only its own.
    processes: list[list[int] | None] = field(default_factory=list)
    idle_mib: dict[str, int] = field(default_factory=dict)
    at: float = field(default_factory=time.time)

    @classmethod
    def of(cls, instance: Instance, release_id: str) -> Started:
        noted = from_json(cls, read_note(instance, "started"))
        return noted if noted.release == release_id else cls()

    def save(self, instance: Instance) -> None:
        write_record(note_file(instance, "started"), to_json(self))

    def has(self, place: int, process: list[int] | None) -> bool:
        return process is not None and self.processes[place : place + 1] == [process]


def note_file(instance: Instance, name: str) -> Path:
    """These are true only until the next boot, and must be written even when no disk can be."""
    return Path(f"/run/dflash-group-{instance.name}", f"{name}.json")


def read_note(instance: Instance, name: str) -> Json:
    with contextlib.suppress(DeployError):
        return read_record(note_file(instance, name)) or {}
    return {}
