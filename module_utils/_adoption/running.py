"""Finding the inference servers that run on this host."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json
from .._engines import vllm
from .._engines.client import Endpoint
from .._engines.early_start_script import HELD
from .._engines.load import sglang_info
from .._engines.recognise import ENGINE_NAMES, ServerCommand
from .._engines.translation import Translation
from .._host.ports import listens
from .._host.processes import Process, age, all_processes, linked_path
from .._records.release import TRIAL_MARK
from .containers import RunningContainer
from .host_view import HostView
from .live_settings import as_running
from .titles import is_unreadable_server, server_command


@dataclass(frozen=True)
class RunningServer:
    process: Process
    command: ServerCommand
    container: RunningContainer | None

    def __str__(self) -> str:
        return f"{ENGINE_NAMES[self.command.engine]} (pid {self.process.pid}, port {self.port or 'unknown'})"

    @property
    def cwd(self) -> str:
        return linked_path(self.process.link("cwd") or "/")

    @cached_property
    def host_view(self) -> HostView | None:
        return HostView(self.container.details, str(self.process.folder / "root")) if self.container else None

    @cached_property
    def translation(self) -> Translation:
        if self.host_view is None:
            return self.command.translate(Path(self.cwd))
        root = self.process.folder / "root"
        return self.host_view.translation(self.command.translate(root / self.cwd.lstrip("/"), root))

    @property
    def endpoint(self) -> Endpoint:
        """It lacks a key that is in an environment which we may not read."""
        options = self.translation.options
        with contextlib.suppress(OSError):
            options = vllm.with_key_from(self.process.environment(), self.command.engine, options)
        return vllm.endpoint_of(options)

    @cached_property
    def info(self) -> Json:
        """This asks the server, so it is only for the one that is being adopted."""
        return sglang_info(self.endpoint) if self.command.engine == "sglang" else {}

    @cached_property
    def live_translation(self) -> Translation:
        if self.command.engine != "sglang":
            return self.translation
        has_config = "--config" in self.command.arguments and not self.container
        return as_running(self.translation, self.info, Path(self.cwd) if has_config else None)

    @property
    def port(self) -> int | None:
        """None where its settings cannot be read, which must not stop the deploy of another server."""
        return None if self.problem else int(self.translation.options["port"])

    @cached_property
    def problem(self) -> str | None:
        """Say why its port is unknown."""
        try:
            int(self.translation.options["port"])
        except (DeployError, OSError, ValueError, TypeError) as error:
            return str(error)
        return None


def in_our_namespaces(process: Process) -> bool:
    # Unlike the links under ns/, these can be read for another user's process.
    same_network = os.stat(process.folder / "net/dev").st_ino == os.stat("/proc/thread-self/net/dev").st_ino
    return same_network and len(process.status("NSpid")) <= 1


def _is_on_this_host(container: RunningContainer) -> bool:
    """Rootless Docker has a network of its own."""
    monitor = container.monitor
    return in_our_namespaces(monitor) or (monitor.account().uid != 0 and len(monitor.status("NSpid")) <= 1)


def running_servers() -> list[RunningServer]:
    """Return the servers that we could reach, and those in containers, which may publish a port."""
    commands = {process: command for process in all_processes() if (command := server_command(process))}
    servers = []
    for process, command in commands.items():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            container = RunningContainer.around(process)
            is_worker = any(ancestor in commands for ancestor in process.ancestors())
            if (
                not is_worker
                and process.name != HELD
                and not process.variable(TRIAL_MARK)
                and (_is_on_this_host(container) if container else in_our_namespaces(process))
            ):
                servers.append(RunningServer(process, command, container))
    return servers


def unreadable_servers() -> list[Process]:
    """Return the processes that have an engine's title, and no server above them."""
    found = []
    for process in filter(is_unreadable_server, all_processes()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (
                in_our_namespaces(process)
                and not process.variable(TRIAL_MARK)
                and not any(map(server_command, process.ancestors()))
            ):
                found.append(process)
    return found


def server_among(processes: Collection[Process], port: int) -> Process | None:
    """Return the server itself, as opposed to its launchers and its workers."""
    found = [each for each in processes if server_command(each)]
    found = found or [each for each in processes if listens([each], port)]
    return min(found, key=age, default=None)
