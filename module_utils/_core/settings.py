"""The operator's settings, once checked. Each field is the variable of that name after `dflash_`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from .files import Json

# vLLM and its service manager allow this long, so that dflash_drain_timeout is the deadline that counts.
LONGEST_DRAIN = 300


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
class Settings:
    """The settings that a host needs and that may be shown. roles/dflash holds their defaults."""

    root: str | None
    instance: str
    replace: str
    service_manager: str
    device: str
    listen: str | None
    port: int | None
    gpus: list[str]
    vllm_version: str | None
    vllm_command: str | None
    probe_prompts: list[str]
    probe_max_tokens: int
    min_acceptance: float
    min_speedup: float | None
    may_lose: list[str]
    start_timeout: int
    confirm_timeout: int
    drain_timeout: int
    keep_releases: int
    rollback_to: str
    balancers: list[str]
    balancer_backend: str | None
    balancer_hooks: dict[str, list[str]]
    take_out_last: bool
    # The rest are not variables. This is the last step that the tags allow: "weights", "stage" or "cutover".
    stops_after: str
    run: Run
    # By which a balancer may know this host.
    host_names: list[str]

    @classmethod
    def from_dict(cls, values: Json) -> Settings:
        values = {**values, "run": Run(**values["run"])}
        return cls(**{entry.name: values[entry.name] for entry in fields(cls)})


@dataclass(frozen=True)
class SecretSettings:
    """The settings that may hold a key or a token. They go to one module and into no fact or result."""

    api_key: str | None = None
    vllm_args: Json = field(default_factory=dict)
    vllm_env: Json = field(default_factory=dict)
