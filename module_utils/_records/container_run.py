"""A launch that has an image, as the `run` command of its container engine."""

from __future__ import annotations

import contextlib
import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from .._core.container_args import ContainerArgs
from .._core.errors import DeployError
from .._core.secrets import may_be_secret
from .._engines.vllm import EVERY_KEY
from .._gpus.containers import LIST_GPUS, advice, grant, not_listed
from .._host.commands import CommandError, run
from .inputs import named_inputs
from .mounts import mounts_for
from .release import RELEASE_LABEL, Image, Launch, Network, Release

# Ranks talk through shared memory, and the engines allow 64 MB. Only what is used is taken.
_SHARED_MEMORY = "16g"
# These would steer the engine's client. All others go through its environment, which other users cannot read.
_GIVEN_BY_VALUE = re.compile(r"HOME|PATH|USER|TMPDIR|(LD_|XDG_|DOCKER_|_?CONTAINERS?_|STORAGE_|GO).*")
_LIST_UNREADABLE = 'for path; do [ -r "$path" ] || printf "%s\\0" "$path"; done'
_CHECK_TIMEOUT = 300


def as_seen_inside(release: Release) -> Release:
    """Behind a published port the server listens on all of its container's addresses, and so on none of the host's."""
    network = release.launch.image and release.launch.image.network
    return release.with_options({"host": "0.0.0.0", "port": str(network.port)}) if network else release


@dataclass(frozen=True)
class ContainerRun:
    launch: Launch
    gpus: Sequence[str]
    # The host's paths that it reads. They have the same names inside.
    reads: Sequence[str]

    @classmethod
    def of(cls, release: Release) -> ContainerRun:
        reads = list(filter(os.path.isabs, named_inputs(release)))
        return cls(as_seen_inside(release).launch, release.footprint.gpus, reads)

    @property
    def image(self) -> Image:
        assert self.launch.image is not None
        return self.launch.image

    def server(self, name: str, *options: str) -> Launch:
        return self._client([f"--name={name}", *options, *self._networking(self.image.network)], self.launch.argv[2:])

    @contextlib.contextmanager
    def tool(self, argv: Sequence[str], *options: str, network: Network | None = None) -> Iterator[Launch]:
        """Another command in the server's surroundings. It takes none of the server's addresses."""
        name = f"dflash-check-{os.urandom(6).hex()}"
        try:
            yield self._client(
                [
                    f"--name={name}",
                    f"--label={RELEASE_LABEL}=none",
                    f"--entrypoint={argv[0]}",
                    *options,
                    *self._networking(network),
                ],
                argv[1:],
            )
        except BaseException:
            # It outlives a client that is killed.
            with contextlib.suppress(CommandError):
                self.image.engine.run("rm", "--force", name)
            raise

    def run(self, *argv: str, timeout: float = _CHECK_TIMEOUT, network: Network | None = None) -> str:
        with self.tool(argv, network=network) as client:
            try:
                return run(client.argv, env=client.env, account=client.account, timeout=timeout)
            except CommandError as error:
                raise CommandError(re.sub(r"^`.*?`", f"`{self.image.engine.name} run`", str(error))) from error

    def check(self) -> None:
        """Prove that the engine can start it, with its GPUs and on its networks."""
        engine, network = self.image.engine.name, self.image.network
        visiting = network and Network(network.port, [], {name: [] for name in network.joined})
        try:
            listing = self.run(*(LIST_GPUS if self.gpus else ["true"]), network=visiting)
        except CommandError as error:
            raise self._diagnosed(error, visiting) from error
        if missing := not_listed(self.gpus, listing):
            raise NoGpusError(f"In a container of {engine}'s, nvidia-smi lacks {missing[0]}. {advice(engine)}")

    def _diagnosed(self, error: CommandError, network: Network | None) -> DeployError:
        engine, bare = self.image.engine.name, replace(self, gpus=[])
        try:
            bare.run("true")
        except CommandError as cause:
            return DeployError(f"{engine} cannot run {self.image.name}. Check dflash_container_args. {cause}")
        try:
            bare.run("true", network=network)
        except CommandError as cause:
            return DeployError(
                f"{engine} cannot give vLLM the old container's networks. Docker before 25 can start a container on "
                f"only one. Choose one, or the host's, with --network in dflash_container_args. {cause}"
            )
        return NoGpusError(f"{engine} cannot grant GPUs to a container. {advice(engine, str(error))} {error}")

    def unreadable(self, paths: Sequence[str]) -> list[str]:
        return replace(self, gpus=[]).run("sh", "-c", _LIST_UNREADABLE, "sh", *paths).split("\0")[:-1]

    def _client(self, options: Sequence[str], words: Sequence[str]) -> Launch:
        image, theirs = self.image, ContainerArgs(self.image.arguments)
        env = {**self.launch.env, **({"CUDA_VISIBLE_DEVICES": ",".join(self.gpus)} if self._sees_gpus else {})}
        env.pop(EVERY_KEY, None)
        shown = {name for name in env if _GIVEN_BY_VALUE.fullmatch(name) and not may_be_secret(name, env[name])}
        argv = [
            # The service manager keeps the log. SELinux would have the operator's files relabelled.
            *(*image.engine.command, "run", "--rm", "--pull=never", "--log-driver=none"),
            *("--security-opt=label=disable", *options, *self._user(), *grant(image.gpus_by, self.gpus)),
            *([] if theirs.values("--ipc", "--shm-size") else [f"--shm-size={_SHARED_MEMORY}"]),
            # podman's limit of 2048 threads is too few for several ranks.
            *([] if image.engine.name == "docker" else ["--pids-limit=-1"]),
            *self._mounts(theirs.mount_points),
            *(f"--env={name}={env[name]}" if name in shown else f"--env={name}" for name in sorted(env)),
            *(*theirs.without_networks, self.launch.program, *words),
        ]
        hidden = {name: value for name, value in env.items() if name not in shown}
        return Launch(argv[0], argv, {**hidden, **image.engine.env}, "/", image.engine.owner)

    @property
    def _sees_gpus(self) -> bool:
        """Inside, an index would count only the GPUs that are granted."""
        return bool(self.gpus) and self.launch.env.get("CUDA_VISIBLE_DEVICES") != ""

    def _user(self) -> list[str]:
        if self.image.is_rootless:
            return ["--user=0:0"]
        user = self.image.user
        return [f"--user={user.uid}:{user.gid}", *(f"--group-add={each}" for each in user.groups if each != user.gid)]

    def _mounts(self, theirs: Sequence[str]) -> list[str]:
        home = self.launch.cwd
        # A plan makes no folder.
        mounts = [["type=bind", f"src={home}", f"dst={home}"] if os.path.isdir(home) else ["type=tmpfs", f"dst={home}"]]
        for point, source in mounts_for(self.reads, self.image.user).items():
            mounts += [["type=bind", f"src={source}", f"dst={point}", "readonly"]] * (point not in theirs)
        return [f"--workdir={home}", *(f"--mount={_as_csv(each)}" for each in mounts)]

    def _networking(self, network: Network | None) -> list[str]:
        if network is None:
            return ["--network=host"]
        engine, words = self.image.engine, [f"--publish={each}:{network.port}" for each in network.published]
        for name, addresses in network.joined.items():
            # `compose down` or a prune may have deleted it, with the clients on it. The port must be served anyway.
            if engine.find("network", name):
                long = (
                    ",".join([f"name={name}", *addresses])
                    if engine.name == "docker"
                    else f"{name}:{','.join(addresses)}"
                )
                words.append(f"--network={long if addresses else name}")
        return words


class NoGpusError(DeployError):
    pass


def _as_csv(fields: Sequence[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
