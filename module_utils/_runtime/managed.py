"""A pinned vLLM in an environment of its own, which is never altered once it is complete."""

from __future__ import annotations

import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import PUBLIC, waiting_turn, write_record
from .._core.layout import Layout
from .._host.commands import CommandError
from . import cpu_build
from .installer import Installer

GPU_VERSION = "0.35.0"
_PYTHONS = ((3, 11), (3, 12), (3, 13), (3, 14))
_FETCHED_PYTHON = "3.12"


@dataclass(frozen=True)
class ManagedRuntime:
    layout: Layout
    device: str
    version: str

    @classmethod
    def pinned(cls, layout: Layout, device: str, version: str | None = None) -> ManagedRuntime:
        return cls(layout, device, version or (cpu_build.VERSION if device == "cpu" else GPU_VERSION))

    @property
    def folder(self) -> Path:
        return self.layout.runtimes / f"vllm-{self.version}-{self.device}"

    @property
    def command(self) -> Path:
        return self.folder / "bin/vllm"

    @property
    def python(self) -> Path:
        return self.folder / "bin/python"

    @property
    def installed(self) -> bool:
        return self._receipt.is_file()

    @property
    def _receipt(self) -> Path:
        return self.folder / "installed.json"

    def check_host(self) -> None:
        if self.device == "cpu":
            cpu_build.check_host(self.version)

    def install(self) -> None:
        self.check_host()
        with waiting_turn(self.layout.runtimes / ".lock"):
            if self.installed:
                return
            # An environment cannot be moved into place, so the receipt, written last, marks it whole.
            shutil.rmtree(self.folder, ignore_errors=True)
            try:
                self._build(Installer(self.layout))
            except CommandError as error:
                raise DeployError(
                    f"vLLM {self.version} could not be installed. Check dflash_vllm_version and the host's "
                    f"way to its package index, or set dflash_vllm_command. {error}"
                ) from error
            write_record(self._receipt, {"version": self.version, "device": self.device}, PUBLIC)

    def _build(self, installer: Installer) -> None:
        suitable = sys.version_info[:2] in _PYTHONS
        python = Path(sys.executable).resolve() if suitable else _FETCHED_PYTHON
        installer.uv("venv", "--python", python, self.folder)
        if self.device == "cpu":
            cpu_build.install(installer, self.folder)
        else:
            # The server's user cannot write bytecode here, and would compile it again in every outage.
            installer.uv("pip", "install", "--python", self.python, "--compile-bytecode", f"vllm=={self.version}")
