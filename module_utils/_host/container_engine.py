"""Docker and podman, through the commands that they have in common."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

from .._core.files import Json
from .accounts import Account
from .commands import CommandError, run

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/snap/bin"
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

    def run(self, *arguments: str, timeout: float = 120) -> str:
        return run([*self.command, *arguments], timeout=timeout, env=self.env, account=self.owner)

    def inspect(self, container: str) -> Json:
        details: Json = json.loads(self.run("container", "inspect", container))[0]
        return details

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
