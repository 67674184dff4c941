"""The operator's own systemd unit, the system's or a user's. Its file is never touched."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import time
from collections.abc import Callable
from pathlib import Path

from .._adoption.running import server_among
from .._core.errors import DeployError
from .._core.files import make_folder, write_atomically
from .._core.payload import render
from .._core.waiting import wait_until
from .._host import systemd
from .._host.impersonation import as_user
from .._host.processes import Process
from .._records.instance import Instance
from .._records.release import Release
from .adopted import Adopted
from .base import STOP_GRACE


class AdoptedUnit(Adopted):
    def __init__(self, instance: Instance, release: Release) -> None:
        super().__init__(instance, release)
        assert release.unit is not None
        self._unit = systemd.SystemdUnit(release.unit.name, release.unit.user)
        self._boot_links = release.unit.boot_links

    @property
    def _hold_file(self) -> Path:
        return systemd.unit_folder(self._unit.user) / f"{self._unit.name}.d" / "dflash-hold.conf"

    def _reload(self) -> None:
        systemd.systemctl("daemon-reload", user=self._unit.user)

    def _members(self) -> set[Process]:
        return self._unit.members() if systemd.is_running(self._unit.user) else set()

    def _server(self) -> Process | None:
        return server_among(self._members(), self.release.endpoint.port)

    def main_process(self) -> Process | None:
        if not systemd.is_running(self._unit.user):
            return None
        # A unit that leaves its server to nohup has no main process.
        return self._server() or self._unit.main_process()

    def _check_program(self) -> None:
        self._check_files()
        self._check_script()

    def check_startable(self) -> None:
        self._check_program()
        if not systemd.is_running(self._unit.user):
            return
        if (state := self._unit.show("LoadState")) != "loaded":
            raise DeployError(f"{self.release} could not be started: its unit is {state}. Put it back first.")
        for program in re.findall(r"(?m)^\{ path=(/.*?) ; argv.* ignore_errors=no", self._unit.show("ExecStart")):
            self._check_files(program)

    def start(self, timeout: float) -> Process | None:
        systemd.ensure_running(self._unit.user)
        state = self._unit.show("ActiveState")
        # RemainAfterExit keeps a unit active without its server, and starting an active unit does nothing.
        if state == "deactivating" or (state == "active" and not self.main_process()):
            self._stop_unit(STOP_GRACE)
        self._change_boot_settings(self._allow_at_boot)
        self._reload()
        if self._server():
            return self.main_process()
        self._end_leftovers()
        # The job of a oneshot unit lasts as long as a server in its foreground does.
        self._unit.start("--no-block")
        wait_until(self._has_started_or_failed, timeout)
        return self.main_process()

    def _has_started_or_failed(self) -> bool:
        if self._unit.show("Job") not in ("", "0"):
            return bool(self._server())
        return bool(self.main_process()) or not self._members()

    def _change_boot_settings(self, change: Callable[[], None]) -> None:
        """On a full disk, the server matters more than the next boot."""

        def attempt() -> None:
            try:
                change()
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise

        as_user(self._unit.user, attempt)

    def forget(self) -> None:
        user = self._unit.user
        if as_user(user, self._hold_file.exists):
            as_user(user, self._lift_hold)
            if systemd.is_running(user):
                self._reload()

    def _lift_hold(self) -> None:
        self._hold_file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._hold_file.parent.rmdir()

    def _allow_at_boot(self) -> None:
        self._lift_hold()
        for link, target in self._boot_links.items():
            if not os.path.lexists(link):
                make_folder(Path(link).parent)
                os.symlink(target, link)

    def stop(self, grace: float = STOP_GRACE) -> None:
        user = self._unit.user
        for link in systemd.boot_links(self._unit.name, user):
            as_user(user, Path(link).unlink)
        if not systemd.is_running(user):
            return
        self._reload()
        if any(map(self._unit.show, ("WantedBy", "RequiredBy", "BoundBy", "UpheldBy", "TriggeredBy"))):
            self._change_boot_settings(lambda: write_atomically(self._hold_file, render("hold-unit.conf").encode()))
            self._reload()
        self._stop_unit(grace)

    def _stop_unit(self, grace: float) -> None:
        deadline, server = time.monotonic() + grace, self._server()
        self._note_processes()
        if self._unit.show("LoadState") != "not-found" or not self._unit.is_stopped():
            self._unit.systemctl("stop", "--no-block")
        wait_until(self._unit.is_stopped, grace)
        # With KillMode=process or none, systemd has not told the server.
        self._end(server, deadline - time.monotonic())
        wait_until(self._unit.is_stopped, systemd.SETTLE_TIMEOUT)

    def log(self) -> str:
        return self._unit.journal(self._since)
