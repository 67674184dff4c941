"""A release of ours under a supervisord of its own, for hosts without systemd or without root."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from .._core.files import read_record, write_atomically, write_record
from .._core.layout import Layout
from .._core.payload import render
from .._core.settings import LONGEST_DRAIN
from .._core.waiting import wait_until
from .._host.commands import start_daemon
from .._host.processes import Process, all_processes, boot_id, end_tree, with_descendants
from .._records.instance import Instance
from .._records.release import Release
from .base import STOP_GRACE, Service, if_possible
from .held import HeldServer
from .log_file import LogTail

# supervisord sleeps for a second before it starts a program or acts on a signal, which would all be outage.
# It also starts nothing without its logs, and the disk may have turned read-only.
_RUN_SUPERVISORD = """\
import os, sys
sys.path.insert(0, sys.argv.pop(1))
from supervisor import loggers, poller, supervisord
def open_log(path, mode):
    try:
        return open(path, mode)
    except OSError:
        return open(os.devnull, mode)
loggers.open = open_log
poll = poller.Poller.poll
poller.Poller.poll = lambda self, timeout: poll(self, 0.1)
supervisord.main()
"""
_CONFIG_FLAG = "--configuration=supervisord.conf"


def supervisor_library(layout: Layout) -> Path:
    return layout.tools / "supervisor"


class Supervised(Service):
    def __init__(self, instance: Instance, release: Release, folder: str | None = None) -> None:
        super().__init__(instance, release)
        self._folder = instance.folder / "supervisord" / (folder or release.id)
        self._tails = [LogTail(instance.folder / "logs" / f"{release.id}.log")]

    def _is_our_supervisord(self, process: Process) -> bool:
        with contextlib.suppress(OSError):
            leads = process.pid == process.session and _CONFIG_FLAG in process.argv()
            return leads and os.path.samefile(process.folder / "cwd", self._folder)
        return False

    def _started(self) -> Process | None:
        """Return the release's supervisord. If that has died, the record of it still leads to its orphans."""
        if running := next(filter(self._is_our_supervisord, all_processes()), None):
            return running
        record = read_record(self._folder / "started.json")
        if not record or record["boot"] != boot_id() or Process.find(record["pid"]):
            return None
        return Process(record["pid"], started=0, parent=0, session=record["pid"], name="supervisord")

    def main_process(self) -> Process | None:
        supervisord = self._started()
        return next((each for each in self.processes() if supervisord and each.parent == supervisord.pid), None)

    def processes(self) -> set[Process]:
        # supervisord leads a session, and the server's orphans stay in it.
        supervisord = self._started()
        return with_descendants(each for each in all_processes() if supervisord and each.session == supervisord.pid)

    def start(self, timeout: float) -> Process | None:
        if not self.main_process():
            self.stop()
            if not self._release_held():
                self._start_supervisord(self._launching)
        found: list[Process | None] = []

        def spawned() -> bool:
            found.append(self.main_process())
            return bool(found[-1]) or not self.processes()

        wait_until(spawned, timeout, interval=0.02)
        return found[-1]

    @property
    def _launching(self) -> str:
        return f"exec {shlex.join(self.launcher())}\n"

    @property
    def _holding(self) -> Supervised:
        """A supervisord is known by its folder. A held server's has another until the release, which may be running."""
        return Supervised(self.instance, self.release, "held")

    def start_held(self, python: Sequence[str]) -> HeldServer:
        def start_receiver(address: str) -> None:
            receive = shlex.join(self.instance.layout.agent_command("receive", address))
            # supervisord would start it again, and is made to end with it.
            self._holding._start_supervisord(f"mkdir received || {{ kill $PPID; exit; }}\nexec {receive}\n")

        self.end_held()
        # Its release only renames, so a disk that fills meanwhile is no obstacle.
        write_atomically(self._holding._folder / "start.next", self._launching.encode())
        self._held = HeldServer(self.instance, self.release, python, start_receiver)
        return self._held

    def end_held(self) -> None:
        super().end_held()
        self._holding.stop(0)
        shutil.rmtree(self._holding._folder, ignore_errors=True)

    def _release_held(self) -> bool:
        if self._held and self._held.is_alive():
            shutil.rmtree(self._folder, ignore_errors=True)
            with if_possible():
                self._holding._folder.rename(self._folder)
                (self._folder / "start.next").replace(self._folder / "start")
                self._held.release()
                self._held = None
                return True
        if self._held:
            self.end_held()
            self.stop(0)
        return False

    def _start_supervisord(self, script: str) -> None:
        config = render("supervisord.conf", grace=LONGEST_DRAIN, release=self.release.id)
        write_atomically(self._folder / "supervisord.conf", config.encode())
        write_atomically(self._folder / "start", script.encode())
        library = supervisor_library(self.instance.layout)
        with contextlib.ExitStack() as files:
            log = subprocess.DEVNULL
            with if_possible():
                log = files.enter_context(self.instance.log_file(self.release.id).open("ab")).fileno()
            pid = start_daemon([sys.executable, "-I", "-c", _RUN_SUPERVISORD, library, _CONFIG_FLAG], log, self._folder)
        with if_possible():
            write_record(self._folder / "started.json", {"pid": pid, "boot": boot_id()})

    def stop(self, grace: float = STOP_GRACE) -> None:
        if supervisord := self._started():
            tree, server = self.processes(), self.main_process()
            supervisord.signal(signal.SIGTERM)
            end_tree(server or supervisord, grace if server else 0, tree)
        with if_possible():
            (self._folder / "started.json").unlink()

    def check_startable(self) -> None:
        super().check_startable()
        self._check_files(str(supervisor_library(self.instance.layout)))
