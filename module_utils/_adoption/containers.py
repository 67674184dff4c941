"""Finding the container that a server runs in, and asking its engine about it."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from dataclasses import dataclass
from functools import cached_property

from .._core.errors import DeployError
from .._core.files import Json
from .._host.container_engine import PODMAN_VARIABLES, SYSTEM_PATH, ContainerEngine
from .._host.processes import Process, all_processes
from .._records.release import Container

WAY_OUT = "stop it yourself, and set dflash_target and dflash_replace: nothing"
_MONITOR = re.compile(r"conmon|containerd-shim.*")


@dataclass(frozen=True)
class RunningContainer:
    # The process on the host that the container hangs from.
    monitor: Process

    @classmethod
    def around(cls, server: Process) -> RunningContainer | None:
        monitors = [each for each in server.ancestors() if _MONITOR.fullmatch(each.name)]
        return cls(monitors[0]) if monitors else None

    def _monitor_option(self, name: str) -> list[str]:
        argv = self.monitor.argv()
        return [value for flag, value in zip(argv, argv[1:]) if flag == name]

    @cached_property
    def engine(self) -> ContainerEngine:
        owner = self.monitor.account()
        if os.geteuid() not in (0, owner.uid):
            raise DeployError(f"The server runs in a container of {owner.name}'s. Set ansible_become: true.")
        env = {"PATH": SYSTEM_PATH, "HOME": owner.home or "/"}
        if self._monitor_option("-namespace") == ["moby"]:
            program = shutil.which("docker") or shutil.which("docker", path=SYSTEM_PATH) or "docker"
            rootless = {"DOCKER_HOST": f"unix:///run/user/{owner.uid}/docker.sock"} if owner.uid else {}
            return ContainerEngine([program], {**env, **rootless}, owner)
        # podman leaves conmon a command that names its storage, however that was chosen.
        if program_words := self._monitor_option("--exit-command"):
            options = itertools.takewhile(lambda word: word != "container", self._monitor_option("--exit-command-arg"))
            env.update(each for each in self.monitor.environment().items() if PODMAN_VARIABLES.fullmatch(each[0]))
            return ContainerEngine([*program_words, *options], env, owner)
        raise DeployError(
            f"The server runs in a container that is neither Docker's nor podman's, as in Kubernetes: {WAY_OUT}."
        )

    @cached_property
    def details(self) -> Json:
        return self.engine.inspect("".join([*self._monitor_option("-id"), *self._monitor_option("-c")][:1]))

    @property
    def name(self) -> str:
        return str(self.details["Name"]).lstrip("/")

    def record(self) -> Container:
        policy = self.details["HostConfig"].get("RestartPolicy") or {}
        retries = f":{policy['MaximumRetryCount']}" if policy.get("MaximumRetryCount") else ""
        return Container(self.name, self.engine, (policy.get("Name") or "no") + retries)

    def clients(self) -> list[Process]:
        """Return each `docker run` or the like that is attached to the container."""
        config = self.details["Config"]
        names = {self.name, f"--name={self.name}", self.details["Id"]}
        ending = config.get("Cmd") or [config.get("Image")]

        def is_attached(argv: list[str]) -> bool:
            is_client = bool(argv) and os.path.basename(argv[0]) in ("docker", "podman") and {"run", "start"} & {*argv}
            is_unnamed = not any(word.startswith("--name") for word in argv)
            return bool(is_client and (names.intersection(argv) or (is_unnamed and argv[-len(ending) :] == ending)))

        return [each for each in all_processes() if is_attached(each.argv())]
