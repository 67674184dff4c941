"""Who copies each file from whom. The hosts that need a file form a chain, so every link carries it once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

# A host that this many peers have failed is probably cut off from them all.
_MOST_FAILURES = 2


@dataclass(eq=False)
class Member:
    name: str
    # Files in its store, and files that it lacks.
    held: set[str] = field(default_factory=set)
    wanted: set[str] = field(default_factory=set)
    # How many bytes of each wanted file it has.
    has: dict[str, int] = field(default_factory=dict)
    failed_by: set[str] = field(default_factory=set)
    gone: bool = False


def taking_part(members: Sequence[Member]) -> list[Member]:
    """Return those that lack a file, and for each such file one host that holds it and one in reserve."""
    wanted = {checksum for member in members for checksum in member.wanted}
    seeds = {seed.name for checksum in wanted for seed in [m for m in members if checksum in m.held][:_MOST_FAILURES]}
    return [member for member in members if member.wanted or member.name in seeds]


class Chains:
    def __init__(self, members: Sequence[Member], sizes: Mapping[str, int]) -> None:
        self._sizes = sizes
        # Whoever has most comes first. The order is fixed, so no two hosts ever wait for each other.
        self._chains = {
            checksum: sorted(
                (member for member in members if checksum in member.held | member.wanted),
                key=lambda member: (checksum not in member.held, -self.length(member, checksum)),
            )
            for checksum in sizes
        }

    def length(self, member: Member, checksum: str) -> int:
        return self._sizes[checksum] if checksum in member.held else member.has.get(checksum, 0)

    def next_file(self, member: Member) -> str | None:
        """All hosts take the files in the same order."""
        unfinished = (each for each in member.wanted if self.length(member, each) < self._sizes[each])
        return None if member.gone else min(unfinished, default=None)

    def source(self, member: Member, checksum: str) -> Member | None:
        """Return the nearest sound host up the chain; None stands for the controller."""
        ahead = self._ahead(member, checksum)
        return ahead[-1] if ahead and len(member.failed_by) < _MOST_FAILURES else None

    def no_longer_needed(self, members: Sequence[Member]) -> list[Member]:
        """Return the hosts that have received all their files, and are no other's source or its reserve."""
        finished = [member for member in members if member.wanted and self.next_file(member) is None]
        needed = {
            peer
            for member in (members if finished else ())
            for checksum in member.wanted
            if self.length(member, checksum) < self._sizes[checksum]
            for peer in self._ahead(member, checksum)[-_MOST_FAILURES:]
        }
        return [member for member in finished if member not in needed]

    def _ahead(self, member: Member, checksum: str) -> list[Member]:
        chain = self._chains[checksum]
        return [peer for peer in chain[: chain.index(member)] if not peer.gone and peer.name not in member.failed_by]
