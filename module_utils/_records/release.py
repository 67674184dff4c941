"""A release: the immutable record of how to run one server."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from .._core.files import Json, short_digest
from .._core.secrets import secret_values
from .._core.serial import from_json, to_json
from .._engines import vllm
from .._engines.client import Endpoint
from .._engines.options import parse_options
from .._engines.recognise import ENGINE_NAMES
from .._host.accounts import Account
from .._host.container_engine import ContainerEngine
from .._host.supervisor import Control

# 2 added origin, target, options and files, 3 a launch's image, and 4 its followers.
FORMAT = 4
ADOPTED, DEPLOYED = "adopted", "deployed"
# The variable that tells the processes of a trial. It holds their instance's folder.
TRIAL_MARK = "DFLASH_TRIAL"
# The variable that tells the processes in a container of ours. It holds its name and its release.
CONTAINER_MARK = "DFLASH_CONTAINER"
# The label of our containers. It holds the id of a server's release.
RELEASE_LABEL = "dflash.release"
_OUR_RUNNERS = ("systemd", "supervisord")


@dataclass(frozen=True)
class Network:
    """How clients reach a container that is not on the host's network."""

    # Where the server listens inside.
    port: int
    # Each is [ADDRESS:]PORT on the host.
    published: list[str]
    # By the network's name: the container's `alias=NAME` and `ip=ADDRESS` there.
    joined: dict[str, list[str]]


@dataclass(frozen=True)
class Image:
    """How a launch of ours is run in a container."""

    # As the operator named it. A tag may since have moved.
    name: str
    engine: ContainerEngine
    # As the host knows this user. A rootless engine's owner is root inside.
    user: Account
    is_rootless: bool = False
    gpus_by: str | None = None
    network: Network | None = None
    arguments: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Launch:
    """Everything that the kernel is told when the server starts. With an image, `program` is that image's id."""

    program: str
    argv: list[str]
    env: dict[str, str]
    cwd: str
    account: Account
    umask: int = 0o022
    limits: dict[str, list[int]] = field(default_factory=dict)
    stdout: str | None = None
    stderr: str | None = None
    image: Image | None = None
    # In a model group: the release that each follower runs with this one, by rank. A follower's own list is empty.
    followers: list[str] | None = None

    @property
    def user(self) -> Account:
        """Whom the server runs as. It is not `account`, which the next release inherits, if an image needs root."""
        return self.image.user if self.image else self.account

    def secrets(self) -> list[str]:
        flags = dict(zip(self.argv, self.argv[1:]))
        flags.update(word.partition("=")[::2] for word in self.argv if "=" in word)
        return secret_values({**self.env, **{name: value for name, value in flags.items() if name.startswith("--")}})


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


@dataclass(frozen=True)
class Terminal:
    """The tmux or screen session that a server runs in."""

    kind: str
    program: str
    # tmux's socket, or screen's SCREENDIR if it has one.
    place: str | None
    session: str
    owner: Account


@dataclass(frozen=True)
class Hold:
    """A file for supervisord's include folder that keeps a program from starting with it."""

    path: str
    text: str


@dataclass(frozen=True)
class Program:
    """A program of the operator's own supervisord."""

    name: str
    control: Control
    owner: Account
    hold: Hold | None


@dataclass(frozen=True)
class Container:
    name: str
    engine: ContainerEngine
    restart_policy: str


@dataclass(frozen=True)
class Footprint:
    """The GPUs that a server works on, and the least memory that its weights can take there."""

    gpus: list[str]
    least_mib: int = 0


@dataclass(frozen=True)
class Release:
    id: str
    engine: str
    # "systemd" or "supervisord" for a server of ours. _services/choose.py lists the adopted kinds.
    runner: str
    launch: Launch
    endpoint: Endpoint
    profile: Profile
    footprint: Footprint
    unit: Unit | None = None
    drafter: str | None = None
    # The script that starts the server again whenever it exits.
    loop: Launch | None = None
    # The marks of all such scripts, including those that cannot be run again.
    respawners: list[str] = field(default_factory=list)
    terminal: Terminal | None = None
    program: Program | None = None
    container: Container | None = None
    origin: str = ADOPTED
    # The model's folder, or its hub id.
    target: str | None = None
    # The engine's options as it is given them, by their names without dashes.
    options: Json = field(default_factory=dict)
    # Every path on the host that it is known to name. Pruning and removal leave these, and where their links lead.
    files: list[str] = field(default_factory=list)

    @staticmethod
    def id_for(runner: str, launch: Launch) -> str:
        return short_digest([runner, identity(launch), *filter(None, (identity(launch.image), launch.followers))])

    @classmethod
    def from_record(cls, record: Json) -> Release:
        release = from_json(cls, record)
        keys = release.launch.env.get(vllm.EVERY_KEY) or vllm.joined_keys(release.profile.options.get("api-key"))
        if keys and "\n" in keys and (vllm.EVERY_KEY in release.launch.env or release.runner not in _OUR_RUNNERS):
            release = replace(release, endpoint=replace(release.endpoint, api_key=keys))
        if "origin" in record:
            return release
        if release.runner not in _OUR_RUNNERS:
            return release.as_adopted()
        # Format 1 has only the command, which was `vllm serve TARGET OPTIONS`.
        return release.as_deployed(release.launch.argv[2], release.launch.argv[3:])

    def to_record(self) -> Json:
        """Use format 1 wherever it would be read back the same, so that an older controller can still roll back."""
        record: Json = to_json(self)
        # An older controller sends this as it is. The other keys are elsewhere in the record.
        record["endpoint"]["api_key"] = next(iter(self.endpoint.keys), None)
        for launch, name in itertools.product(filter(None, (record["launch"], record["loop"])), ("image", "followers")):
            if launch[name] is None:
                del launch[name]
        if "followers" in record["launch"] or self.launch.image:
            return {"format": FORMAT if "followers" in record["launch"] else 3, **record}
        older = {name: value for name, value in record.items() if name not in ("origin", "target", "options", "files")}
        return {"format": 1, **older} if Release.from_record(older) == self else {"format": 2, **record}

    def as_deployed(self, target: str, option_words: list[str]) -> Release:
        mounted = self.launch.image.arguments if self.launch.image else []
        options, files = dict(parse_options(option_words)[1]), _files_of([self.launch], [self.drafter, *mounted])
        return replace(self, origin=DEPLOYED, target=target, options=options, files=files)

    def as_adopted(self) -> Release:
        # The profile holds what a config file said, and a container's paths as the host knows them.
        files = _files_of(filter(None, (self.launch, self.loop)), self.profile.options.values())
        options = dict(parse_options(self.launch.argv)[1])
        return replace(self, origin=ADOPTED, target=self.profile.options.get("model"), options=options, files=files)

    def with_key(self, key: str | None) -> Release:
        """Return the release that a deploy with this key would have made. An adopted server keeps its own."""
        if self.adopted or not key or key == self.endpoint.api_key:
            return self
        endpoint = replace(self.endpoint, api_key=key)
        launch = replace(self.launch, env=vllm.keyed(self.launch.env, endpoint))
        profile = replace(self.profile, options={**self.profile.options, "api-key": key})
        return replace(self, id=self.id_for(self.runner, launch), launch=launch, endpoint=endpoint, profile=profile)

    def with_followers(self, followers: list[str]) -> Release:
        launch = replace(self.launch, followers=followers)
        return replace(self, id=self.id_for(self.runner, launch), launch=launch)

    @property
    def rank(self) -> tuple[int, int]:
        """Its host's place among those that the server spans, and their number."""
        return vllm.rank_of(self.profile.options if self.adopted else self.options)

    def with_options(self, values: dict[str, str]) -> Release:
        """For a trial, which keeps the id of the release that it stands for."""
        argv = list(self.launch.argv)
        for name, value in values.items():
            at = argv.index(f"--{name}") if f"--{name}" in argv else len(argv)
            argv[at : at + 2] = [f"--{name}", value]
        return replace(self, launch=replace(self.launch, argv=argv), options={**self.options, **values})

    def __str__(self) -> str:
        if not self.adopted:
            return f"{'vLLM+DFlash' if self.drafter else 'plain vLLM'} {self.id}"
        if self.unit:
            how = self.unit.name
        elif self.program:
            how = f"supervisord program {self.program.name}"
        else:
            how = f"container {self.container.name}" if self.container else "by hand"
        return f"{ENGINE_NAMES[self.engine]} ({how})"

    @property
    def adopted(self) -> bool:
        return self.origin == ADOPTED

    @property
    def container_engine(self) -> ContainerEngine | None:
        """Docker or podman, for a server in a container, whether ours or the operator's."""
        holder = self.container or self.launch.image
        return holder.engine if holder else None

    def secrets(self) -> list[str]:
        return [*self.launch.secrets(), *secret_values({"api-key": self.endpoint.api_key})]


def describe(release: Release | None) -> str:
    return str(release) if release else "no server"


def client_changes(before: Release, after: Release, key: str | None) -> list[str]:
    """Say what clients will notice of a return to an earlier server. `key` is the one that they should send."""
    old, new, changes = before.endpoint, after.endpoint, []
    if new.api_key != key:
        takes = "its own, which may be one that you revoked" if new.api_key else "requests with no key"
        fix = "Give it the key in its own settings, and restart it" if after.adopted else "Deploy with dflash_api_key"
        changes.append(f"The API key changes: {after} takes {takes}. {fix}.")
    if (old.listen, old.port) != (new.listen, new.port):
        changes.append(f"The address changes from {old} to {new}.")
    return changes


# What an id is a hash of. A field that is added to one of these classes changes no id unless it is listed here,
# and listing it would restart every server at its next deploy.
_IDENTIFYING = {
    Launch: ("program", "argv", "env", "cwd", "account", "umask", "limits", "stdout", "stderr"),
    Account: ("uid", "gid", "groups"),
    Program: ("name", "control", "owner", "hold"),
    Control: ("url", "login"),
    Hold: ("path", "text"),
    Image: ("engine", "user", "is_rootless", "gpus_by", "network", "arguments"),
    ContainerEngine: ("command", "env", "owner"),
    Network: ("port", "published", "joined"),
}


def identity(value: object) -> object:
    names = _IDENTIFYING.get(type(value))
    return {name: identity(getattr(value, name)) for name in names} if names else value


def paths_in(words: Iterable[object], cwd: str) -> set[str]:
    """A path may be a whole word, an option's value, a member of a list such as PATH, or a string in JSON."""
    parts = {part for word in map(str, filter(None, words)) for part in (word, *re.split(r'[=:,"]', word))}
    return {os.path.normpath(os.path.join(cwd, part)) for part in parts if part}


def _files_of(launches: Iterable[Launch], others: Iterable[object]) -> list[str]:
    paths: set[str] = set()
    for each in launches:
        words = [each.program, each.cwd, each.stdout, each.stderr, *each.argv, *each.env.values(), *others]
        paths |= paths_in((word for word in words if "/" in str(word)), each.cwd)
    return sorted(paths)
