"""Docker and podman, through the commands that they have in common."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from .._core.files import Json
from .accounts import Account
from .commands import CommandError, run

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
# Where an engine finds its settings, its storage and its socket.
PODMAN_VARIABLES = re.compile(r"XDG_\w+_(DIR|HOME)|CONTAINERS_\w*CONF")
_DOCKER_VARIABLES = re.compile(r"DOCKER_(HOST|CONTEXT|CONFIG)")
_LOG_LINES = 5000


@dataclass(frozen=True)
class ContainerEngine:
    """How to reach it from a bare environment."""

    command: list[str]
    env: dict[str, str]
    owner: Account

    @property
    def name(self) -> str:
        return os.path.basename(self.command[0])

    def run(self, *arguments: str, timeout: float | None = 120) -> str:
        return run([*self.command, *arguments], timeout=timeout, env=self.env, account=self.owner)

    def inspect(self, name: str, kind: str = "container") -> Json:
        return dict(json.loads(self.run(kind, "inspect", name))[0])

    def find(self, kind: str, name: str) -> Json | None:
        """Return what the engine says of a container, an image or a network, or None if it has none."""
        with contextlib.suppress(CommandError):
            return self.inspect(name, kind)
        return None

    def names(self, *options: str) -> set[str]:
        """Return the containers that `ps` lists with these options."""
        return set(self.run("ps", *options, "--format={{.Names}}").split())

    def image_id(self, name: str) -> str | None:
        image = self.find("image", name)
        return f"sha256:{image['Id'].removeprefix('sha256:')}" if image else None

    def answers(self) -> bool:
        with contextlib.suppress(CommandError):
            return bool(self.run("version"))
        return False

    def info(self, docker: str, podman: str) -> str:
        """Return one fact, which each engine has its own name for."""
        return self.run("info", "--format", "{{" + (docker if self.name == "docker" else podman) + "}}").strip()

    def storage(self) -> str:
        """With its containerd image store, Docker keeps images outside its data-root."""
        has_containerd = self.name == "docker" and "io.containerd.snapshotter" in self.info(".DriverStatus", "")
        root = self.info(".DockerRootDir", ".Store.GraphRoot")
        return "/var/lib/containerd" if has_containerd and not self.is_rootless() else root

    def is_rootless(self) -> bool:
        return self.owner.uid != 0 and (self.name != "docker" or "rootless" in self.info(".SecurityOptions", ""))

    def logs(self, container: str, since: float) -> str:
        """The container's standard error arrives on the command's own."""
        argv = [*self.command, "logs", f"--since={int(since)}", f"--tail={_LOG_LINES}", container]
        return run(["/bin/sh", "-c", 'exec "$@" 2>&1', "sh", *argv], env=self.env, account=self.owner)

    def can_change_restart_policy(self) -> bool:
        """podman can from 5.1."""
        try:
            return self.name == "docker" or "--restart" in self.run("update", "--help")
        except CommandError:
            return False


def every_engine(known: Iterable[ContainerEngine | None]) -> list[ContainerEngine]:
    """Return these and the installed ones, each once."""
    return list({repr(each): each for each in (*known, *installed_engines()) if each}.values())


def installed_engines() -> Iterator[ContainerEngine]:
    """Yield Docker and podman as this user would reach them, whether or not they work."""
    owner = Account.ours()
    for name, variables in (("docker", _DOCKER_VARIABLES), ("podman", PODMAN_VARIABLES)):
        env = {"PATH": SYSTEM_PATH, "HOME": owner.home or "/"}
        env.update(each for each in os.environ.items() if variables.fullmatch(each[0]))
        if program := shutil.which(name) or shutil.which(name, path=SYSTEM_PATH):
            engine = ContainerEngine([program], env, owner)
            # The package podman-docker gives podman the name docker as well.
            with contextlib.suppress(CommandError):
                if engine.run("--version").lower().startswith(name):
                    yield engine
