"""The operator's own systemd unit. Its file is never touched."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import make_folder, write_atomically
from .._host import systemd
from .._host.processes import Process
from .._releases.release import Unit
from .base import STOP_GRACE, Service

_HOLD = """\
# Written by dflash-deploy, and removed by rollback.yml.
# Another unit would start this one, whose port and GPUs now belong to vLLM.
[Unit]
ConditionPathExists=!/
"""


def boot_links(unit_name: str) -> dict[str, str]:
    """Return what `systemctl enable` made. `disable` would also delete a unit file that is itself a link."""
    links = [path for kind in ("wants", "requires") for path in systemd.UNIT_FOLDER.glob(f"*.{kind}/*")]
    return {str(link): os.readlink(link) for link in sorted(links) if link.name == unit_name and link.is_symlink()}


class AdoptedUnit(Service):
    @property
    def _unit(self) -> Unit:
        assert self.release.unit is not None
        return self.release.unit

    @property
    def _hold_file(self) -> Path:
        return systemd.UNIT_FOLDER / f"{self._unit.name}.d" / "dflash-hold.conf"

    def main_process(self) -> Process | None:
        return systemd.main_process(self._unit.name)

    def processes(self) -> set[Process]:
        return systemd.members(self._unit.name)

    def check_startable(self) -> None:
        super().check_startable()
        state = systemd.show(self._unit.name, "LoadState")
        if state != "loaded":
            raise DeployError(f"{self.release} could not be started: its unit is {state}. Put it back first.")

    def start(self, timeout: float) -> Process | None:
        self._hold_file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._hold_file.parent.rmdir()
        for link, target in self._unit.boot_links.items():
            if not os.path.lexists(link):
                make_folder(Path(link).parent)
                os.symlink(target, link)
        systemd.systemctl("daemon-reload")
        return systemd.start(self._unit.name, timeout)

    def stop(self, grace: float = STOP_GRACE) -> None:
        name = self._unit.name
        for link in boot_links(name):
            os.unlink(link)
        systemd.systemctl("daemon-reload")
        if any(systemd.show(name, reason) for reason in ("WantedBy", "RequiredBy", "TriggeredBy")):
            write_atomically(self._hold_file, _HOLD.encode())
            systemd.systemctl("daemon-reload")
        systemd.stop(name, grace)

    def log(self) -> str:
        return systemd.journal(self._unit.name, self._since)
