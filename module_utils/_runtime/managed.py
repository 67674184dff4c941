"""A pinned vLLM in an environment of its own, which is never altered once it is complete."""

from __future__ import annotations

import os
import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import PUBLIC, nearest_existing, waiting_turn, write_record
from .._core.layout import Layout
from .._host.commands import CommandError, run
from .._host.processes import all_processes
from . import cpu_build
from .index import answering
from .installer import Installer, cache_of
from .recipe import Recipe, project_for
from .sources import Sources
from .wheel_platform import FETCHED_PYTHON, WheelPlatform, suitable_python

GPU_VERSION = "0.35.0"
# Measured on x86-64, with bytecode.
_GIB_INSTALLED = {("cuda", GPU_VERSION): 9.4, ("cpu", cpu_build.VERSION): 2.4}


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

    def recipe(self) -> Recipe:
        python = suitable_python()
        return Recipe(self.device, self.version, WheelPlatform.here(python[0] if python else FETCHED_PYTHON))

    def check_room(self, bytes_to_arrive: int = 0) -> None:
        """The size of a version that is not pinned is unknown, and only what must arrive for it is counted."""
        whole = int(_GIB_INSTALLED.get((self.device, self.version), 0) * 2**30)
        needed = max(0, whole - _bytes_under(cache_of(self.layout), self.folder)) + bytes_to_arrive
        free = shutil.disk_usage(nearest_existing(self.folder.parent)).free
        if needed > free:
            raise DeployError(
                f"Installing vLLM {self.version} needs {needed / 2**30:.1f} GiB under {self.layout.root}, which has "
                f"{free / 2**30:.1f} GiB free. Make room, or set dflash_root to a larger disk."
            )

    def own_sources(self) -> Sources:
        """Return this machine's package sources, or raise Unreachable."""
        return answering(Sources.configured(), project_for(self.device))

    def turn(self) -> AbstractContextManager[None]:
        return waiting_turn(self.layout.runtimes / ".lock")

    def install(self, sources: Sources | None = None) -> None:
        self.check_host()
        with self.turn():
            if not self.installed:
                self.build(sources or self.own_sources())

    def build(self, sources: Sources) -> None:
        """The caller has its turn."""
        self.check_room()
        self._refuse_if_in_use()
        # An environment cannot be moved into place, so the receipt, written last, marks it whole.
        shutil.rmtree(self.folder, ignore_errors=True)
        python = suitable_python()
        try:
            Installer(self.layout, self.recipe(), sources).build(self.folder, python[1] if python else None)
        except CommandError as error:
            raise DeployError(
                f"vLLM {self.version} could not be installed from {sources}. Check dflash_vllm_version and what "
                f"that source holds, or set dflash_vllm_command. {error}"
            ) from error
        if self.device == "cpu":
            cpu_build.add_makers_name(self.folder)
        # The receipt must not reach the disk before the files do. A plain sync would wait for every network disk.
        run(["sync", "-f", self.folder], timeout=None)
        write_record(self._receipt, {"version": self.version, "device": self.device}, PUBLIC)

    def _refuse_if_in_use(self) -> None:
        for process in all_processes() if self.folder.exists() else ():
            if any(word.startswith(f"{self.folder}/") for word in process.argv()[:2]):
                raise DeployError(
                    f"{self.folder} lacks its {self._receipt.name} and would be built anew, but {process} runs from "
                    "it. Put that file back, stop the process, or set dflash_vllm_command to its vllm."
                )


def _bytes_under(*folders: Path) -> int:
    files = (os.path.join(parent, name) for folder in folders for parent, _, names in os.walk(folder) for name in names)
    sizes = {}
    for file in files:
        # Another instance may be installing.
        with suppress(FileNotFoundError):
            status = os.lstat(file)
            sizes[status.st_ino] = status.st_size
    return sum(sizes.values())
