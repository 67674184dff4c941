"""What the hosts of a model group tell one another, through the controller, while they are staged."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field

from .files import Json

_FIRST_PORT = 29700


def group_port(instance: str) -> int:
    """A follower takes its head's orders here, and the head offers the group's metrics."""
    return _FIRST_PORT + (0 if instance == "default" else 1 + zlib.crc32(instance.encode()) % 199)


@dataclass(frozen=True)
class Lead:
    """The head's plan, which its followers take over."""

    address: str
    options: Json
    # Of the key that it has for each follower. No key leaves a host, since -vvv shows all that a module returns.
    fingerprints: dict[str, str]
    # What must be the same on every rank, each by its name in a sentence.
    alike: Json
    # How many hosts its present server spans.
    old_hosts: int


@dataclass(frozen=True)
class Follower:
    host: str
    rank: int
    address: str
    # Its id there for the operator's own server, if that is what it has or had.
    original: str | None = None
    key: str = field(default="", repr=False)

    def __str__(self) -> str:
        return f"Rank {self.rank} ({self.host})"


@dataclass(frozen=True)
class Joined:
    """A follower that has been staged."""

    # The controller fills in the key that it has offered.
    follower: Follower
    release: str
    # It has no use for that, since it and the head have the same key already.
    has_kept_key: bool


@dataclass(frozen=True)
class GroupRequest:
    """The head is asked first, with neither. Then each follower is, and then the head again."""

    lead: Lead | None = None
    joined: list[Joined] | None = None
    offered_key: str = field(default="", repr=False)
