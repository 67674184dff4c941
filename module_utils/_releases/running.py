"""Finding the inference servers that run on this host."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._core.errors import DeployError
from .._engines.recognise import ENGINE_NAMES, ServerCommand, recognise
from .._engines.translation import Translation
from .._host import systemd
from .._host.processes import Process, all_processes

_CONTAINER = re.compile(r"docker|libpod|containerd|kubepods|crio")
# sshd, cron and tmux are units too, and stopping them is no way to stop a server that they started.
_WRAPPER = re.compile(r"(ba|da|z|k)?sh|.+\.sh|env|sudo|su|runuser|uv|uvx|conda|mamba|micromamba|poetry|pixi")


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


def _is_wrapper(process: Process) -> bool:
    argv = process.argv()
    names = [process.name, *(os.path.basename(word) for word in argv[:1])]
    return any(_WRAPPER.fullmatch(name) for name in names)


def _wrappers(server: Process) -> list[Process]:
    return list(itertools.takewhile(_is_wrapper, server.ancestors()))


def started_by(server: Process) -> Process | None:
    """Return the nearest ancestor that is no mere wrapper."""
    return Process.find([server, *_wrappers(server)][-1].parent)


def owning_unit(server: Process) -> str | None:
    """Return the system unit that exists to run this server, if there is one."""
    unit = next((part for part in server.cgroup().split("/") if part.endswith(".service")), None)
    if unit and systemd.is_running() and systemd.main_process(unit) in (server, *_wrappers(server)):
        return unit
    return None
