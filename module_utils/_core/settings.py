"""The operator's settings, once checked. Each field is the variable of that name after `dflash_`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields

from .files import Json

# vLLM and its service manager allow this long, so that dflash_drain_timeout is the deadline that counts.
LONGEST_DRAIN = 300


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
    start_timeout: int
    confirm_timeout: int
    drain_timeout: int
    keep_releases: int
    rollback_to: str
    # Not a variable: the last step that the run's tags allow, "weights", "stage" or "cutover".
    stops_after: str

    @classmethod
    def from_dict(cls, values: Json) -> Settings:
        return cls(**{entry.name: values[entry.name] for entry in fields(cls)})


@dataclass(frozen=True)
class SecretSettings:
    """The settings that may hold a key or a token. They go to one module and into no fact or result."""

    api_key: str | None = None
    vllm_args: Json = field(default_factory=dict)
    vllm_env: Json = field(default_factory=dict)
