"""What this run has done on one host. Each action notes its part, for the rollout, the summary and the report."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ...module_utils._core.files import Json, read_record, short_digest, write_record
from ...module_utils._core.ranks import Joined, Lead
from ...module_utils._core.results import Outcome, StagedRelease
from ...module_utils._core.serial import from_json, to_json
from ...module_utils._core.settings import Settings
from .ansible_internals import run_folder


@dataclass(frozen=True)
class Step:
    name: str
    began: float
    ended: float
    failed: bool
    # Where the step was a cutover, a rollback or a removal.
    outcome: Outcome | None = None


@dataclass
class HostRun:
    settings: Settings
    steps: list[Step] = field(default_factory=list)
    # How the latest step went wrong, if it did.
    failure: str | None = None
    unreachable: bool = False
    # What is wrong with its settings or the run's tags, a line for each mistake.
    refusal: str | None = None
    check_mode: bool = False
    hardware: list[object] | None = None
    # The digest by which the next deploy can tell that it has nothing to stage.
    inputs: str | None = None
    has_weights: bool = False
    # In check mode, a plan ends at a model that is yet to be downloaded.
    deferred: bool = False
    config_fields: Json | None = None
    guessed: list[str] | None = None
    plan: StagedRelease | None = None
    # Of a model group's head, and of a follower. The second holds a key.
    lead: Lead | None = None
    joined: Joined | None = None
    # The warning that another user could replace what root runs.
    permissions: str | None = None
    # It was rolled back because the rollout halted.
    undone: bool = False
    # What status, log_info or release_info returned.
    reading: Json | None = None

    @classmethod
    def of(cls, host: str) -> HostRun | None:
        record = read_record(_file(host))
        return from_json(cls, record) if record else None

    def save(self, host: str) -> None:
        write_record(_file(host), to_json(self))

    @property
    def is_staged(self) -> bool:
        """Say whether it got through all the staging that the playbook runs."""
        earlier = {"nothing": self.settings.operation == "deploy", "weights": self.has_weights}
        return earlier.get(self.settings.stops_after, bool(self.plan)) and not self.failure

    @property
    def must_switch(self) -> bool:
        return self.plan is not None and not self.plan.is_running

    @property
    def last_switch(self) -> Step | None:
        return next((step for step in reversed(self.steps) if step.outcome), None)


def _file(host: str) -> Path:
    return run_folder() / f"host-{short_digest(host)}.json"


def runs_of(hosts: Iterable[str]) -> dict[str, HostRun]:
    """A host whose settings have not been checked is left out."""
    return {host: run for host in hosts if (run := HostRun.of(host))}
