"""What a cutover needs from a server, however it is run."""

from __future__ import annotations

import abc
import os
import sys
import time

from .._core.errors import DeployError
from .._host.ports import listens
from .._host.processes import Process
from .._records.instance import Instance
from .._records.release import Release
from .log_file import LogTail

# SGLang drains with no deadline of its own.
STOP_GRACE = 30


class Service(abc.ABC):
    def __init__(self, instance: Instance, release: Release) -> None:
        self.instance = instance
        self.release = release
        self._since = time.time()
        # The files that the server prints to, unless systemd or a container engine keeps its log.
        self._tails: list[LogTail] = []

    @abc.abstractmethod
    def main_process(self) -> Process | None:
        """Return the process whose exit means that the server has died."""

    @abc.abstractmethod
    def processes(self) -> set[Process]:
        """Return every process of the server."""

    @abc.abstractmethod
    def start(self, timeout: float) -> Process | None:
        """Start the server unless it runs, let it start at boot if it should, and return its main process."""

    @abc.abstractmethod
    def stop(self, grace: float = STOP_GRACE) -> None:
        """End every process, and keep the server from coming back at boot. Safe to repeat."""

    def log(self) -> str:
        """Return what the server has printed since this object was made."""
        return "".join(tail.read() for tail in self._tails)

    def holds_port(self) -> bool | None:
        """Say whether the port leads to this server, or None where that cannot be seen."""
        return listens(self.processes(), self.release.endpoint.port)

    def read_log_from(self, since: float) -> None:
        """Have `log` reach back to an earlier time, as nearly as it can."""
        self._since = since
        for tail in self._tails:
            tail.rewind()

    def starts_at_boot_as_recorded(self) -> bool:
        return True

    def drift(self) -> list[str]:
        """Say what someone has done to the files that run a server of ours, and how to mend it."""
        return []

    def forget(self) -> None:
        """Take away what we keep for this release outside dflash_root. An adopted server is left as it is."""
        if not self.release.adopted:
            self.stop()

    def check_startable(self) -> None:
        """Ask what the launcher will: it enters the folder as root or as the user, and runs the program as the user."""
        launch = self.release.launch
        self._check_files()
        for path in [launch.program] if os.access(launch.cwd, os.X_OK) else [launch.cwd, launch.program]:
            if not launch.account.may(os.X_OK, path):
                raise DeployError(
                    f"{self.release} could not be started: {launch.account.name} may not use {path}. "
                    "Open it and the folders above it to that user."
                )

    def _check_files(self, *paths: str) -> None:
        """Look as the server's user too, since root is nobody on an NFS home."""
        launch = self.release.launch
        for path in paths or (launch.program, launch.cwd):
            if not os.path.exists(path) and not launch.account.may(os.F_OK, path):
                raise self._gone(path)

    def _gone(self, what: str) -> DeployError:
        advice = "Put it back first"
        if self.release.adopted and self.main_process():
            advice += ", or give up the way back: stop it yourself, and set dflash_replace to nothing"
        return DeployError(f"{self.release} could not be started: {what} is gone. {advice}.")

    def launcher(self) -> list[str]:
        """Return a command that becomes the recorded server. Only paths appear in it."""
        layout, name = self.instance.layout, self.instance.name
        return [os.path.realpath(sys.executable), "-I", str(layout.agent), "launch", name, self.release.id]
