"""Which release is current, and which came before it. No I/O here."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .._core.files import Json


@dataclass(frozen=True)
class Pending:
    """A cutover that has begun and has been neither committed nor undone."""

    target: str | None
    start_timeout: int


@dataclass(frozen=True)
class State:
    current: str | None = None
    # The way back, oldest first. Rollback only ever shortens it, so it cannot flip forward.
    earlier: list[str] = field(default_factory=list)
    pending: Pending | None = None
    # For each release of ours: the gate that it passed, and what was measured then.
    passed: dict[str, Json] = field(default_factory=dict)

    @classmethod
    def from_record(cls, record: Json) -> State:
        return cls(**{**record, "pending": record["pending"] and Pending(**record["pending"])})

    def after_deploy(self, release_id: str) -> State:
        earlier = [entry for entry in (*self.earlier, self.current) if entry and entry != release_id]
        return replace(self, current=release_id, earlier=earlier, pending=None)

    def after_rollback(self, release_id: str | None) -> State:
        earlier = self.earlier[: self.earlier.index(release_id)] if release_id else []
        return replace(self, current=release_id, earlier=earlier, pending=None)
