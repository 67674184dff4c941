"""A release: the immutable record of how to run one server."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field

from .._core.files import Json, short_digest
from .._core.secrets import secret_values
from .._engines.client import Endpoint
from .._engines.recognise import ENGINE_NAMES
from .._host.accounts import Account


@dataclass(frozen=True)
class Launch:
    """Everything that the kernel is told when the server starts."""

    program: str
    argv: list[str]
    env: dict[str, str]
    cwd: str
    account: Account
    umask: int = 0o022
    limits: dict[str, list[int]] = field(default_factory=dict)
    stdout: str | None = None
    stderr: str | None = None


@dataclass(frozen=True)
class Profile:
    """What the next release inherits from this one, unless a setting says otherwise."""

    options: Json
    env: dict[str, str]
    gpus: list[str]
    # The options that dflash_vllm_args laid over these. They are not inherited.
    overridden: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Unit:
    """The operator's own systemd unit, and the links (path to target) that start it at boot."""

    name: str
    boot_links: dict[str, str]
    # Whose own systemd has the unit, if it is not the system's.
    user: Account | None = None

    @classmethod
    def from_record(cls, record: Json) -> Unit:
        return cls(**{**record, "user": record.get("user") and Account(**record["user"])})


@dataclass(frozen=True)
class Footprint:
    """The GPUs that a server works on, and the least memory that its weights can take there."""

    gpus: list[str]
    least_mib: int = 0


@dataclass(frozen=True)
class Release:
    id: str
    engine: str
    # "systemd" or "supervisord" for a server of ours; "unit" or "process" for an adopted one.
    runner: str
    launch: Launch
    endpoint: Endpoint
    profile: Profile
    footprint: Footprint
    unit: Unit | None = None
    drafter: str | None = None

    @staticmethod
    def id_for(runner: str, launch: Launch, unit: Unit | None = None) -> str:
        return short_digest([runner, asdict(launch), unit and asdict(unit)])

    @classmethod
    def from_record(cls, record: Json) -> Release:
        launch = {**record["launch"], "account": Account(**record["launch"]["account"])}
        parts = {
            "launch": Launch(**launch),
            "endpoint": Endpoint(**record["endpoint"]),
            "profile": Profile(**record["profile"]),
            "footprint": Footprint(**record["footprint"]),
            "unit": record["unit"] and Unit.from_record(record["unit"]),
        }
        return cls(**{**record, **parts})

    def __str__(self) -> str:
        if not self.adopted:
            return f"vLLM+DFlash {self.id}"
        return f"{ENGINE_NAMES[self.engine]} ({self.unit.name if self.unit else 'by hand'})"

    @property
    def adopted(self) -> bool:
        return self.runner in ("unit", "process")

    def secrets(self) -> list[str]:
        flags = dict(zip(self.launch.argv, self.launch.argv[1:]))
        named = {name: value for name, value in flags.items() if name.startswith("--")}
        return secret_values({**self.launch.env, **named, "api-key": self.endpoint.api_key})


def describe(release: Release | None) -> str:
    return str(release) if release else "no server"
