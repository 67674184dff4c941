"""What the operator's servers have in common, however they are run."""

from __future__ import annotations

import abc
import contextlib
import os
import signal
from pathlib import Path

from .._adoption.titles import command_in
from .._core.errors import DeployError
from .._core.files import read_record, write_record
from .._host.processes import Process, boot_id, end_tree, kill_tree, with_descendants
from .base import Service


class Adopted(Service):
    """Processes are noted on disk, since nothing leads to a worker once a stop that was cut short has orphaned it."""

    @abc.abstractmethod
    def _members(self) -> set[Process]:
        """Return the processes that can be traced to the server now."""

    def processes(self) -> set[Process]:
        return with_descendants([*self._members(), *self._noted("processes")])

    def _check_script(self) -> None:
        if (command := command_in(self.release.launch.argv)) and not command.is_module:
            self._check_files(os.path.join(self.release.launch.cwd, command.entry))

    def _note_file(self, name: str) -> Path:
        return self.instance.folder / "adopted" / f"{self.release.id}-{name}.json"

    def _note(self, name: str, processes: set[Process]) -> None:
        entries = sorted(each.identity for each in processes)
        # A full disk must not keep a server from being stopped or started.
        with contextlib.suppress(OSError):
            write_record(self._note_file(name), {"boot": boot_id(), "processes": entries})

    def _noted(self, name: str) -> list[Process]:
        """Return those that still run. A note is only a hint, so a damaged one counts as none."""
        with contextlib.suppress(DeployError, KeyError, TypeError, ValueError):
            record = read_record(self._note_file(name))
            if record and record["boot"] == boot_id():
                return list(filter(None, map(Process.known_as, record["processes"])))
        return []

    def _note_processes(self) -> None:
        self._note("processes", self.processes())

    def _end_leftovers(self) -> None:
        kill_tree(with_descendants(self._noted("processes")) - with_descendants(self._members()))

    def _end(self, server: Process | None, grace: float) -> None:
        """Let the server drain, and kill whatever is left."""
        tree = self.processes()
        if server:
            server.signal(signal.SIGCONT)
            end_tree(server, max(grace, 0), tree)
        kill_tree(tree | self.processes())
