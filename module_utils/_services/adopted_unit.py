"""The operator's own systemd unit, the system's or a user's. Its file is never touched."""

from __future__ import annotations

import contextlib
import os
import re
import time
from dataclasses import replace
from pathlib import Path

from .._adoption.running import server_among
from .._core.errors import DeployError
from .._core.files import make_folder, write_atomically
from .._core.payload import render
from .._core.waiting import wait_until
from .._engines.recognise import recognise
from .._host import systemd
from .._host.commands import CommandError
from .._host.impersonation import as_user
from .._host.processes import Process
from .._host.unit_file import UnitFile
from .._records.instance import Instance
from .._records.release import Launch, Release
from .adopted import Adopted
from .base import STOP_GRACE, if_possible

_PROGRAM_AND_SCRIPT = re.compile(r"\S*/(ba|da|z)?sh +/[^\s$]+(?!\S)|\S+")


class AdoptedUnit(Adopted):
    def __init__(self, instance: Instance, release: Release) -> None:
        super().__init__(instance, release)
        assert release.unit is not None
        self._unit = systemd.SystemdUnit(release.unit.name, release.unit.user)
        self._boot_links = release.unit.boot_links

    @property
    def _hold_file(self) -> Path:
        return systemd.unit_folder(self._unit.user) / f"{self._unit.name}.d" / "dflash-hold.conf"

    @property
    def _hold_override(self) -> Path:
        return systemd.override_folder(self._unit.user) / f"{self._unit.name}.d" / self._hold_file.name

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

    def upcoming(self) -> Release:
        """What a wrapper script would run cannot be told, so the record stands for it."""
        launch = self.release.launch
        with contextlib.suppress(DeployError, ValueError):
            file = UnitFile.of(self._unit)
            words = file.command()
            argv = words if recognise(words) else ["python", *words]
            if recognise(argv):
                launch = replace(
                    launch,
                    program=words[0] if os.path.isabs(words[0]) else launch.program,
                    argv=argv,
                    env={**launch.env, "VLLM_API_KEY": "", **file.environment()},
                    cwd=[launch.cwd, *file.paths("WorkingDirectory")][-1],
                )
        return self._run_by(launch)

    def check_startable(self) -> None:
        with contextlib.suppress(DeployError):
            # Its paths mean nothing outside its own mounts.
            if UnitFile.of(self._unit).has_own_mounts():
                return
        super().check_startable()

    def _check_program(self, launch: Launch) -> None:
        self._check_engine(launch)
        self._check_unit()

    def _check_unit(self) -> None:
        if not systemd.is_running(self._unit.user):
            return
        if (state := self._unit.show("LoadState")) != "loaded":
            raise DeployError(f"{self.release} could not be started: its unit is {state}. Put it back first.")
        try:
            file = UnitFile.of(self._unit)
        except CommandError as error:
            raise self._gone("the file of its unit") from error
        self._check_files(*file.paths("EnvironmentFile"), *file.paths("WorkingDirectory"))
        for line in (*file.paths("ExecStartPre"), *file.paths("ExecStart")):
            if "\\" not in line and (command := _PROGRAM_AND_SCRIPT.match(line)):
                self._check_files(*command[0].split())

    def start(self, timeout: float) -> Process | None:
        systemd.ensure_running(self._unit.user)
        state = self._unit.show("ActiveState")
        # RemainAfterExit keeps a unit active without its server, and starting an active unit does nothing.
        if state == "deactivating" or (state == "active" and not self.main_process()):
            self._stop_unit(STOP_GRACE)
        try:
            self.enable()
        except (OSError, DeployError):
            # An empty file of the same name cancels a hold that cannot be deleted.
            as_user(self._unit.user, lambda: write_atomically(self._hold_override, b""))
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

    def is_enabled(self) -> bool | None:
        return self.starts_at_boot() if self._boot_links else None

    def starts_at_boot(self) -> bool:
        return bool(systemd.boot_links(self._unit.name, self._unit.user)) and not self._is_held()

    def _is_held(self) -> bool:
        return as_user(self._unit.user, self._hold_file.exists)

    def forget(self) -> None:
        if self._is_held():
            as_user(self._unit.user, self._lift_hold)
            if systemd.is_running(self._unit.user):
                self._reload()

    def _lift_hold(self) -> None:
        for file in filter(Path.exists, (self._hold_file, self._hold_override)):
            file.unlink()
            with contextlib.suppress(OSError):
                file.parent.rmdir()

    def enable(self) -> None:
        def link() -> None:
            for path, target in self._boot_links.items():
                if not os.path.lexists(path):
                    make_folder(Path(path).parent)
                    os.symlink(target, path)

        self.forget()
        as_user(self._unit.user, link)

    def disable(self) -> None:
        user = self._unit.user
        for link in systemd.boot_links(self._unit.name, user):
            as_user(user, Path(link).unlink)
        if not systemd.is_running(user):
            return
        as_user(user, lambda: self._hold_override.unlink(missing_ok=True))
        self._reload()
        is_pulled_in = any(map(self._unit.show, ("WantedBy", "RequiredBy", "BoundBy", "UpheldBy", "TriggeredBy")))
        if is_pulled_in and not self._is_held():
            as_user(user, lambda: write_atomically(self._hold_file, render("hold-unit.conf").encode()))
            self._reload()

    def stop(self, grace: float = STOP_GRACE) -> None:
        with if_possible():
            self.disable()
        if systemd.is_running(self._unit.user):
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
