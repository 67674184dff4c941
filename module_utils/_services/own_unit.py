"""A release of ours under systemd."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import holds, write_atomically
from .._core.payload import render
from .._core.settings import LONGEST_DRAIN
from .._host import systemd
from .._host.processes import Process
from .._records.instance import Instance
from .base import STOP_GRACE, Service, if_possible
from .held import HeldServer

_PYTHON = re.compile(r'(?m)(?:(?<=^ExecStart=)|(?<=^ExecStopPost=))"([^"]*)"')


def _directives(unit: str) -> list[str]:
    """Ansible may find another Python than the one that wrote the unit, and an older unit has no NotifyAccess."""
    lines = _PYTHON.sub("", unit).splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#") and line != "NotifyAccess=main"]


def unit_of(instance: Instance) -> systemd.SystemdUnit:
    return systemd.SystemdUnit(f"{systemd.UNIT_PREFIX}{instance.name}.service")


class OwnUnit(Service):
    """All of an instance's releases share one unit, whose file names the release that it runs."""

    @property
    def _unit(self) -> systemd.SystemdUnit:
        return unit_of(self.instance)

    @property
    def _file(self) -> Path:
        return systemd.UNIT_FOLDER / self._unit.name

    @property
    def _override(self) -> Path:
        """This stands in while the real file cannot be written."""
        return systemd.override_folder(None) / self._unit.name

    @property
    def _holding_unit(self) -> systemd.SystemdUnit:
        """A held server waits in a transient unit, since ours may still be running the old release."""
        return systemd.SystemdUnit(f"dflash-held-{self.instance.name}.service")

    def _drop_ins(self) -> list[Path]:
        folders = (systemd.UNIT_FOLDER, Path("/run/systemd/system"))
        names = (self._unit.name, f"{systemd.UNIT_PREFIX}.service")
        return sorted(file for folder in folders for name in names for file in folder.glob(f"{name}.d/*.conf"))

    def _is_named_in(self, file: Path) -> bool:
        return file.is_file() and self.release.id in file.read_text()

    def _installed(self) -> bool:
        if file := next(filter(Path.exists, (self._override, self._file)), None):
            return self._is_named_in(file)
        # A unit runs on after its file has been deleted.
        is_current = systemd.is_running() and self.instance.state().current == self.release.id
        return is_current and bool(self._unit.main_process())

    def main_process(self) -> Process | None:
        return self._unit.main_process() if self._installed() else None

    def processes(self) -> set[Process]:
        return self._unit.members() if self._installed() else set()

    def is_enabled(self) -> bool:
        return self._is_named_in(self._file) and bool(systemd.boot_links(self._unit.name, None))

    def _text(self) -> str:
        command = " ".join(map(systemd.quote, self.launcher()))
        return render("dflash-vllm.service", release=self.release.id, command=command, grace=LONGEST_DRAIN)

    def drift(self) -> list[str]:
        if not self._is_named_in(self._file):
            return [f"{self._file} is missing, masked, or another release's. Deploy again."]
        text, found = self._file.read_text(), []
        if _directives(text) != _directives(self._text()):
            found.append(f"{self._file} has been edited. Undo that, and use dflash_vllm_args or dflash_vllm_env.")
        elif (python := _PYTHON.search(text)) and not os.path.exists(python[1]):
            found.append(f"{python[1]}, which {self._unit} starts with, is gone. Put it back.")
        for drop_in in self._drop_ins():
            found.append(f"{drop_in} changes its unit. Delete that, and use dflash_vllm_args or dflash_vllm_env.")
        if not self.is_enabled():
            found.append(f"{self._unit} would not start at boot. Run `systemctl enable {self._unit}`.")
        return found

    def enable(self) -> None:
        if self.is_enabled() and not self._override.exists() and holds(self._file, self._text().encode()):
            return
        write_atomically(self._file, self._text().encode())
        self._override.unlink(missing_ok=True)
        # Enabling also makes systemd read the file again.
        systemd.systemctl("enable", self._unit.name)

    def disable(self) -> None:
        if self._is_named_in(self._override):
            self._override.unlink()
            systemd.systemctl("daemon-reload")
        if self._is_named_in(self._file):
            systemd.systemctl("disable", "--no-reload", self._unit.name)
            self._file.unlink()
            systemd.systemctl("daemon-reload")

    def start(self, timeout: float) -> Process | None:
        try:
            self.enable()
        except (OSError, DeployError):
            write_atomically(self._override, self._text().encode())
            systemd.systemctl("daemon-reload")
        if self._held and self._held.is_alive():
            with if_possible(), self._held.offered_to_unit():
                self._unit.start(timeout=timeout)
            if (main := self._unit.main_process()) == self._held.process:
                self._held = None
                return main
        self.end_held()
        self._unit.start(timeout=timeout)
        return self._unit.main_process()

    def start_held(self, python: Sequence[str]) -> HeldServer:
        if drop_ins := self._drop_ins():
            raise DeployError(f"{drop_ins[0]} would not apply to it")

        def start_receiver(address: str) -> None:
            command = self.instance.layout.agent_command("receive", address, "--detach")
            # With no main process, the unit ends as soon as it is empty. Had the server printed to the journal here,
            # journald would for a while take its later lines for this unit's too.
            properties = ("Type=forking", "GuessMainPID=no", "StandardOutput=null", "LimitMEMLOCK=infinity")
            self._holding_unit.run(command, *properties)

        self._holding_unit.stop(0)
        self._held = HeldServer(self.instance, self.release, python, start_receiver)
        return self._held

    def end_held(self) -> None:
        super().end_held()
        with if_possible():
            self._holding_unit.stop(0)

    def stop(self, grace: float = STOP_GRACE) -> None:
        if self._installed():
            self._unit.stop(grace)
        with if_possible():
            self.disable()

    def log(self) -> str:
        return self._unit.journal(self._since)
