"""The unit that stays on each host of a model group."""

from __future__ import annotations

import os
import shutil

from .._core.files import holds, write_atomically
from .._core.payload import render
from .._host import systemd
from .._records.group import Group, note_file
from .._records.instance import Instance
from .boot import make_boot_settings_durable


class GroupUnit:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self.unit = systemd.SystemdUnit(f"dflash-group-{instance.name}.service")
        self._file = systemd.UNIT_FOLDER / self.unit.name

    def _text(self) -> bytes:
        words = self._instance.layout.agent_command("group", self._instance.name)
        # Where this run has found nvidia-smi.
        path = systemd.quote(f"PATH={os.environ.get('PATH', os.defpath)}")
        command = " ".join(map(systemd.quote, words))
        return render("dflash-group.service", instance=self._instance.name, command=command, path=path).encode()

    def runs(self) -> bool:
        return bool(systemd.boot_links(self.unit.name, None) and self.unit.main_process())

    def provide(self, group: Group, has_new_agent: bool, check_mode: bool) -> bool:
        """Say whether anything had to change."""
        is_stale = has_new_agent or Group.of(self._instance) != group or not holds(self._file, self._text())
        if (changed := is_stale or not self.runs()) and not check_mode:
            group.save(self._instance)
            write_atomically(self._file, self._text())
            systemd.systemctl("enable", self.unit.name)
            make_boot_settings_durable()
            self.unit.systemctl("restart")
        return changed

    def remove(self) -> None:
        if self._file.exists():
            # No reload follows: systemd would forget KillMode, which a server that was restored by hand relies on.
            systemd.systemctl("disable", "--now", "--no-reload", self.unit.name)
            self._file.unlink()
        shutil.rmtree(note_file(self._instance, "any").parent, ignore_errors=True)
