"""Arming and releasing the guard: a process on the host that finishes a cutover whose worker has died."""

from __future__ import annotations

import contextlib
import os
import signal
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import write_atomically
from .._core.payload import render
from .._core.waiting import wait_until
from .._host import systemd
from .._host.commands import start_daemon
from .._host.processes import Process, all_processes
from .._records.instance import Instance
from .._records.release import Release
from .boot import make_boot_settings_durable

_START_TIMEOUT = 60


def under_systemd(*releases: Release | None) -> bool:
    """Say whether a cutover between these involves systemd, which can then start the guard at boot."""
    unsupervised = all(release is None or release.runner in ("supervisord", "process") for release in releases)
    return systemd.is_running() and os.geteuid() == 0 and not unsupervised


class Guard:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._command = instance.layout.agent_command("guard", instance.name)
        self._unit = f"dflash-guard-{instance.name}.service"
        self._ready_file = instance.folder / "guard.ready"

    @property
    def _unit_file(self) -> Path:
        return systemd.UNIT_FOLDER / self._unit

    @property
    def starts_at_boot(self) -> bool:
        with contextlib.suppress(OSError):
            return systemd.quote(self._instance.layout.agent) in self._unit_file.read_text()
        return False

    def install(self) -> None:
        """Have the guard start at boot. This comes before the cutover is recorded, so no reboot can miss it."""
        unit = render(
            "dflash-guard.service", instance=self._instance.name, command=" ".join(map(systemd.quote, self._command))
        )
        write_atomically(self._unit_file, unit.encode())
        systemd.systemctl("enable", self._unit)
        make_boot_settings_durable()

    def start(self) -> None:
        """Return once a guard has read the pending cutover."""
        self._end_processes()
        self._ready_file.unlink(missing_ok=True)
        if self.starts_at_boot:
            systemd.systemctl("restart", self._unit)
            where = f"journalctl --unit {self._unit}"
        else:
            where = str(self._instance.log_file("guard"))
            with open(where, "ab") as log:
                start_daemon(self._command, log)
        if not wait_until(self._ready_file.exists, _START_TIMEOUT, interval=0.05):
            raise DeployError(f"The guard did not start, so nothing was stopped. See {where}.")

    def revive(self) -> None:
        """Without systemd, a reboot leaves a pending cutover with no guard."""
        if not self._processes():
            self.start()

    def announce(self) -> None:
        with contextlib.suppress(OSError):
            self._ready_file.touch()

    def release(self) -> None:
        """Call with the lock held. The guard may be the caller."""
        if self.starts_at_boot:
            systemd.systemctl("disable", "--no-reload", self._unit)
            # No reload follows: systemd would forget KillMode, and end a restored server along with the guard.
            self._unit_file.unlink()
        # Last, so that if we die first, the guard is still there to release itself.
        self._end_processes()
        self._ready_file.unlink(missing_ok=True)

    def forget(self) -> None:
        """Once the guard has ended, drop the unit that systemd still remembers."""
        if systemd.is_running() and os.geteuid() == 0 and systemd.SystemdUnit(self._unit).show("LoadState") == "loaded":
            systemd.systemctl("daemon-reload")

    def _processes(self) -> list[Process]:
        return [each for each in all_processes() if each.argv()[2:] == self._command[2:] and each.pid != os.getpid()]

    def _end_processes(self) -> None:
        """Signal the guard alone, since its child may be a restored server. SIGTERM causes no restart."""
        guards = self._processes()
        for guard in guards:
            guard.signal(signal.SIGTERM)
        wait_until(lambda: not any(map(Process.alive, guards)), _START_TIMEOUT, interval=0.02)
