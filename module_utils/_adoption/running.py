"""Finding the inference servers that run on this host."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._core.errors import DeployError
from .._engines.recognise import ENGINE_NAMES, ServerCommand, recognise
from .._engines.translation import Translation
from .._host.ports import listens
from .._host.processes import Process, all_processes

_CONTAINER = re.compile(r"docker|libpod|containerd|kubepods|crio")


@dataclass(frozen=True)
class RunningServer:
    process: Process
    command: ServerCommand
    in_our_namespaces: bool

    def __str__(self) -> str:
        return f"{ENGINE_NAMES[self.command.engine]} (pid {self.process.pid}, port {self.port or 'unknown'})"

    @cached_property
    def translation(self) -> Translation:
        try:
            cwd = os.readlink(self.process.folder / "cwd")
        except OSError:
            cwd = "/"
        return self.command.translate(Path(cwd))

    @property
    def port(self) -> int | None:
        """None where its settings cannot be read, which must not stop the deploy of another server."""
        try:
            return int(self.translation.options["port"])
        except (DeployError, ValueError, TypeError):
            return None


def _in_our_namespaces(process: Process) -> bool:
    # Unlike the links under ns/, these can be read for another user's process.
    same_network = os.stat(process.folder / "net/dev").st_ino == os.stat("/proc/thread-self/net/dev").st_ino
    return same_network and len(process.status("NSpid")) <= 1


def running_servers() -> list[RunningServer]:
    """Return the servers that we could reach, and those in containers, which may publish a port."""
    commands = {process: command for process in all_processes() if (command := recognise(process.argv()))}
    servers = []
    for process, command in commands.items():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            ours = _in_our_namespaces(process)
            is_worker = any(ancestor in commands for ancestor in process.ancestors())
            if not is_worker and (ours or (len(process.status("NSpid")) > 1 and _CONTAINER.search(process.cgroup()))):
                servers.append(RunningServer(process, command, ours))
    return servers


def server_among(processes: Collection[Process], port: int) -> Process | None:
    """Return the server itself, as opposed to its launchers and its workers."""
    found = [each for each in processes if recognise(each.argv())]
    found = found or [each for each in processes if listens([each], port)]
    return min(found, key=lambda each: (each.started, each.pid), default=None)
