"""What the controller tells a host."""

from __future__ import annotations

from dataclasses import dataclass, field

from .files import Json


@dataclass(frozen=True)
class Run:
    """One run of a playbook. Processes are given as [pid, start time]."""

    name: str
    machine: str | None
    process: list[int]
    # The playbooks that were running on the same machine when this one began.
    living: list[list[int]]

    def can_see(self, other: Run) -> bool:
        return self.machine is not None and self.machine == other.machine

    def is_or_outlives(self, other: Run) -> bool:
        if (self.name, self.machine, self.process) == (other.name, other.machine, other.process):
            return True
        return self.can_see(other) and other.process[1] <= self.process[1] and other.process not in self.living


@dataclass(frozen=True)
class BatchHost:
    """A host that switches at the same time, as a balancer may know it."""

    names: list[str]
    # It takes out every backend so named, and not only that of its own port.
    on_any_port: bool


@dataclass(frozen=True)
class Caller:
    name: str
    attempt: str
    # It has made this same call before, and lost contact.
    returning: bool = False
    batch: list[BatchHost] = field(default_factory=list)
    # The delegated hooks that it has run since its first call.
    hooks_run: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Staged:
    """What the earlier steps have put on the host. In a plan, a step that found a problem leaves its part empty."""

    target: str
    target_name: str
    # None, with 0 tokens, where speculation is off.
    drafter: str | None
    speculative_tokens: int
    # Or the id of an image.
    vllm_command: str
    vllm_version: str | None
    target_mib: int = 0
    drafter_mib: int = 0
    target_config: Json = field(default_factory=dict)
    drafter_config: Json = field(default_factory=dict)
    # Where the operator has the drafter.
    drafter_name: str = ""
