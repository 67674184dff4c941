"""What a host tells the controller. `as_result` gives the keys that a module documents."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from .benchmark import Benchmark
from .files import Json
from .serial import from_json, to_json


@dataclass(frozen=True)
class Measured:
    acceptance_length: float | None = None
    vram_mib: int | None = None
    tokens_per_second: float | None = None
    tokens_per_second_before: float | None = None
    cautions: list[str] = field(default_factory=list)
    # The share of drafts that had their first token accepted, their second, and so on.
    acceptance_by_position: list[float] = field(default_factory=list)
    vram_mib_before: int | None = None
    # The blocks that vLLM says its cache has.
    cache_blocks: int | None = None
    # The figures above are for one request at a time. These are with `concurrency` requests open.
    concurrency: int | None = None
    batch_acceptance_length: float | None = None
    batch_tokens_per_second: float | None = None
    batch_tokens_per_second_before: float | None = None
    # The most requests that the server was seen to run at once.
    ran_at_once: int | None = None
    # Set if it is slower than what it replaced, and says where.
    slower: str | None = None
    # In a model group, by rank. The other figures for VRAM are the head's.
    followers_vram_mib: list[int | None] | None = None


@dataclass(frozen=True)
class Outcome:
    """How an operation went on one host."""

    result: str
    changed: bool = True
    failed: bool = False
    msg: str | None = None
    note: str | None = None
    replaced: str | None = None
    # The dflash_rollback_to that goes back to it.
    replaced_id: str | None = None
    # The id that a rollback went to. What serves has another, if its key has changed since.
    rolled_back_to: str | None = None
    serving: str | None = None
    outage_seconds: float | None = None
    # "yes", or "no, because ...". It is None where no vLLM of ours replaced a server.
    started_early: str | None = None
    measured: Measured | None = None
    phases: list[Json] | None = None
    # How a rollback's release differs from the one before it.
    changes: list[Json] | None = None
    # The files that a removal has left.
    left: list[str] | None = None
    benchmark: Benchmark | None = None

    def as_result(self) -> Json:
        """Playbooks ask whether a key is defined, so one that does not apply is left out."""
        result = {name: value for name, value in to_json(self).items() if value is not None}
        if self.phases is not None or self.measured:
            result["outage_seconds"] = self.outage_seconds
        if not self.failed:
            del result["failed"]
        figures = {**result.pop("measured", {}), **result.pop("benchmark", {})}
        return {**result, **figures}

    @classmethod
    def from_result(cls, result: Json) -> Outcome:
        """A module that raised an error gives only its message."""
        measured = from_json(Measured, result) if "cautions" in result else None
        benchmark = from_json(Benchmark, result) if "runs" in result else None
        return replace(from_json(cls, {"result": "FAILED", **result}), measured=measured, benchmark=benchmark)


@dataclass(frozen=True)
class Fit:
    """The estimate for each GPU."""

    # "fits", "close" or "refused".
    verdict: str
    # The cache that one request of the whole context needs.
    request_mib: int
    at_once: int
    context: int
    # The model's own context, where that had to be cut.
    shortened_from: int | None
    cache_blocks: int
    block_mib: float
    vllm_args: Json = field(default_factory=dict)


@dataclass(frozen=True)
class StagedRelease:
    """The plan for one host, with its secrets masked."""

    id: str
    changed: bool
    running: str
    is_running: bool
    vllm_version: str | None
    command: str
    user: str
    address: str
    vram: list[str]
    problems: list[str]
    cautions: list[str]
    postponed: list[str]
    # Set where the cutover would have nothing to do.
    outcome: Outcome | None
    # The compilers and headers that this package manager is to install before the host is asked again.
    packages: list[str] = field(default_factory=list)
    installer: str | None = None
    argv: list[str] = field(default_factory=list)
    fit: Fit | None = None
    # How it differs from what serves, in `what`, `from` and `to`.
    changes: list[Json] = field(default_factory=list)
    # What a deploy would do to the server, on a host that runs a release of ours.
    restart: str | None = None
    # What answers now.
    serving: str | None = None
    # Hosts with the same one can use each other's compile caches.
    cache_key: str | None = None

    def as_result(self) -> Json:
        return {**to_json(self), "outcome": self.outcome and self.outcome.as_result()}

    @classmethod
    def from_result(cls, result: Json) -> StagedRelease:
        return replace(from_json(cls, result), outcome=result["outcome"] and Outcome.from_result(result["outcome"]))


@dataclass
class Status:
    release: str | None = None
    server: str | None = None
    engine: str | None = None
    adopted: bool = False
    address: str | None = None
    healthy: bool | None = None
    # Who stopped it, and when.
    stopped: Json | None = None
    # The current release, and one that awaits its cutover, as release_info lists them.
    current: Json | None = None
    staged: Json | None = None
    # Over all requests since the server started.
    acceptance_length: float | None = None
    vram_mib: int | None = None
    # "armed" while the worker lives, and "acting" once the cutover is the guard's.
    guard: str | None = None
    # What the probes measured, if they were sent and passed.
    probes: Json | None = None
    drift: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def as_result(self) -> Json:
        return {**to_json(self), "problem": " ".join([*self.faults, *self.drift]) or None}
