"""A server that was started by hand."""

from __future__ import annotations

import subprocess
from pathlib import Path

from .._adoption.running import running_servers
from .._adoption.units import owning_unit
from .._host import systemd
from .._host.ports import listens
from .._host.processes import Process, end_tree, with_descendants
from .._releases.instance import Instance
from .._releases.release import Release
from .base import STOP_GRACE, Service
from .log_file import LogTail


class AdoptedProcess(Service):
    def __init__(self, instance: Instance, release: Release) -> None:
        super().__init__(instance, release)
        own_log = instance.folder / "logs" / f"{release.id}.log"
        paths = dict.fromkeys(filter(None, (str(own_log), release.launch.stdout, release.launch.stderr)))
        self._tails = [LogTail(Path(path)) for path in paths]

    def main_process(self) -> Process | None:
        launch = self.release.launch
        for server in running_servers():
            # The same words, such as `--config config.yaml`, start another server in another folder.
            alike = server.process.argv()[1:] == launch.argv[1:] and server.process.link("cwd") == launch.cwd
            port = self.release.endpoint.port
            if alike and server.in_our_namespaces and (server.port == port or listens([server.process], port)):
                return server.process
        return None

    def processes(self) -> set[Process]:
        main = self.main_process()
        return with_descendants([main] if main else [])

    def start(self, timeout: float) -> Process | None:
        if main := self.main_process():
            return main
        with self.instance.log_file(self.release.id).open("ab") as log:
            started = subprocess.Popen(
                self.launcher(), stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        return Process.find(started.pid)

    def stop(self, grace: float = STOP_GRACE) -> None:
        main = self.main_process()
        if main is None:
            return
        # A unit made by systemd-run vanishes once stopped, so its server is adopted as a process.
        if unit := owning_unit(main):
            systemd.stop(unit.name, grace, unit.user)
        else:
            end_tree(main, grace)

    def log(self) -> str:
        return "".join(tail.read() for tail in self._tails)
