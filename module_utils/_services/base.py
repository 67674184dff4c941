"""What a cutover needs from a server, however it is run."""

from __future__ import annotations

import abc
import contextlib
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.ranks import Follower
from .._host.impersonation import as_user
from .._host.ports import listens
from .._host.processes import Process
from .._records.fingerprints import needed_files
from .._records.instance import Instance
from .._records.release import Launch, Release
from .held import HeldServer
from .log_file import LogTail

# SGLang drains with no deadline of its own.
STOP_GRACE = 30
_LONGEST_SHEBANG = 256


def if_possible() -> contextlib.suppress:
    """For bookkeeping, which must never stand between a host and its server. The disk may be full or read-only."""
    return contextlib.suppress(OSError, DeployError)


@dataclass(frozen=True)
class RankFault:
    follower: Follower
    problem: str
    is_reachable: bool = True
    excerpt: str = ""

    def __str__(self) -> str:
        return self.problem


class Service(abc.ABC):
    def __init__(self, instance: Instance, release: Release) -> None:
        self.instance = instance
        self.release = release
        self._since = time.time()
        # The files that the server prints to, unless systemd or a container engine keeps its log.
        self._tails: list[LogTail] = []
        self._held: HeldServer | None = None

    @abc.abstractmethod
    def main_process(self) -> Process | None:
        """Return the process whose exit means that the server has died."""

    @abc.abstractmethod
    def processes(self) -> set[Process]:
        """Return every process of the server."""

    @abc.abstractmethod
    def start(self, timeout: float) -> Process | None:
        """Start the server unless it runs, enable it if possible, and return its main process."""

    @abc.abstractmethod
    def stop(self, grace: float = STOP_GRACE) -> None:
        """End every process, and disable it if possible. Safe to repeat."""

    def start_held(self, python: Sequence[str]) -> HeldServer:
        """Have a server of ours do its imports in this Python. The next `start` releases it, if it is still there."""
        raise NotImplementedError

    def end_held(self) -> None:
        """End it unless it has been released. Safe to repeat."""
        held, self._held = self._held, None
        if held:
            held.end()

    def enable(self) -> None:  # noqa: B027
        """Let it start at boot, if it is recorded to."""

    def disable(self) -> None:  # noqa: B027
        """Keep it from starting at boot."""

    def is_enabled(self) -> bool | None:
        """Return None for a server that is not recorded to start at boot."""
        return None

    def starts_at_boot(self) -> bool:
        """Unlike `is_enabled`, this sees one that was enabled after it was recorded."""
        return bool(self.is_enabled())

    def log(self) -> str:
        """Return what the server has printed since this object was made."""
        return "".join(tail.read() for tail in self._tails)

    def holds_port(self) -> bool | None:
        """Say whether the port leads to this server, or None where that cannot be seen."""
        # A published port is held by a proxy, or by a firewall rule alone.
        if (image := self.release.launch.image) and image.network:
            return None
        return listens(self.processes(), self.release.endpoint.port)

    def read_log_from(self, since: float) -> None:
        """Have `log` reach back to an earlier time, as nearly as it can."""
        self._since = since
        for tail in self._tails:
            tail.rewind()

    def drift(self) -> list[str]:
        """Say what someone has done to the files that run a server of ours, and how to mend it."""
        return []

    def failed_followers(self, with_logs: bool = False) -> list[RankFault]:
        """This and the next two are for the head of a model group."""
        return []

    def await_followers(self, timeout: float) -> None:  # noqa: B027
        """Raise RankUnreachable unless all that it needs can be reached by then."""

    def check_followers(self) -> tuple[list[int | None], list[str]]:
        """Return the VRAM that each has taken since its start, and warnings. Raise if one does not pass."""
        return [], []

    def forget(self) -> None:
        """Take away what we keep for this release outside dflash_root. An adopted server is left as it is."""
        if not self.release.adopted:
            self.stop()
            self.disable()

    def upcoming(self) -> Release:
        """Return the release as a start would find it, as far as that can be told. Operators edit their servers."""
        return self.release

    def check_startable(self) -> None:
        upcoming = self.upcoming()
        self._check_program(upcoming.launch)
        self._check_usable(
            self._unreadable(list(dict.fromkeys(map(str, needed_files(self.instance, self.release, upcoming)))))
        )

    def _unreadable(self, paths: list[str]) -> list[str]:
        # A container's user is not the host's.
        account = None if self.release.container else self.release.launch.account
        return as_user(account, lambda: [path for path in paths if not os.access(path, os.R_OK)])

    def _check_program(self, launch: Launch) -> None:
        """Ask what the launcher will: it enters the folder as root or as the user, and runs the program as the user."""
        paths = [launch.program] if os.access(launch.cwd, os.X_OK) else [launch.cwd, launch.program]
        # A virtual environment's Python is a link, which an upgrade of the system may break.
        with contextlib.suppress(OSError), open(launch.program, "rb") as program:
            paths += map(os.fsdecode, re.findall(rb"^#! *(/\S+)", program.read(_LONGEST_SHEBANG)))
        self._check_usable([path for path in paths if not launch.account.may(os.X_OK, path)])

    def _check_usable(self, refused: Sequence[str]) -> None:
        self._check_files(*refused)
        if refused:
            raise DeployError(
                f"{self.release} could not be started: {self.release.launch.account.name} may not use {refused[0]}. "
                "Open it and the folders above it to that user."
            )

    def _check_files(self, *paths: str) -> None:
        """Look as the server's user too, since root is nobody on an NFS home."""
        for path in paths:
            if not os.path.exists(path) and not self.release.launch.account.may(os.F_OK, path):
                raise self._gone(path)

    def _gone(self, what: str, advice: str = "Put it back first (a link will do)") -> DeployError:
        if self.release.adopted and self.main_process():
            advice += ", or give up the way back: stop it yourself, and set dflash_replace to nothing"
        return DeployError(f"{self.release} could not be started: {what} is gone. {advice}.")

    def launcher(self, command: str = "launch") -> list[str]:
        """Return a command that becomes the recorded server. Only paths appear in it."""
        return self.instance.layout.agent_command(command, self.instance.name, self.release.id)
