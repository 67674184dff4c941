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
from .kernels import download_kernels
from .recipe import Recipe
from .sources import Sources
from .uv import NO_ANSWER, UV_VERSION, Unreachable, Uv, list_files
from .wheel_platform import FETCHED_PYTHON, WheelPlatform, no_python_error, suitable_python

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
    def uv(self) -> Path:
        return self.layout.tools / f"uv-{UV_VERSION}/bin/uv"

    @property
    def _cache(self) -> Path:
        """Beside the environments, so that files are linked instead of copied, and one disk has to have room."""
        return self.layout.tools / "uv-cache"

    @property
    def _receipt(self) -> Path:
        return self.folder / "installed.json"

    def check_host(self) -> None:
        if self.device == "cpu":
            cpu_build.check_host(self.version)

    def recipe(self) -> Recipe:
        python = suitable_python()
        platform = WheelPlatform.here(python[0] if python else FETCHED_PYTHON, self.version)
        return Recipe(self.device, self.version, platform)

    def check_room(self, bytes_to_arrive: int = 0) -> None:
        """The size of a version that is not pinned is unknown, and only what must arrive for it is counted."""
        whole = int(_GIB_INSTALLED.get((self.device, self.version), 0) * 2**30)
        needed = max(0, whole - _bytes_under(self._cache, self.folder)) + bytes_to_arrive
        free = shutil.disk_usage(nearest_existing(self.folder.parent)).free
        if needed > free:
            raise DeployError(
                f"Installing vLLM {self.version} needs {needed / 2**30:.1f} GiB under {self.layout.root}, which has "
                f"{free / 2**30:.1f} GiB free. Make room, or set dflash_root to a larger disk."
            )

    def turn(self) -> AbstractContextManager[None]:
        return waiting_turn(self.layout.runtimes / ".lock")

    def install(self, uv: Uv, sources: Sources, cpu_constraints: str, with_kernels: bool = False) -> list[str]:
        with self.turn():
            return [] if self.installed else self.build(uv, sources, cpu_constraints, with_kernels)

    def build(self, uv: Uv, sources: Sources, cpu_constraints: str, with_kernels: bool = False) -> list[str]:
        """The caller has its turn. Return warnings."""
        self.check_room()
        self._refuse_if_in_use()
        # An environment cannot be moved into place, so the receipt, written last, marks it whole.
        shutil.rmtree(self.folder, ignore_errors=True)
        recipe = self.recipe()
        # The server's user cannot write bytecode here, and would compile it again in every outage.
        options = ["--compile-bytecode", "--link-mode=hardlink", f"--python={self.python}", *sources.uv_options()]
        try:
            self._make_environment(uv, sources)
            with list_files(recipe.lists(cpu_constraints)) as files:
                words = ["pip", "install", "--requirements", *files, *options]
                uv.run(uv.with_torch(sources, recipe), *words, env={"UV_CACHE_DIR": str(self._cache)})
        except CommandError as error:
            # A firewall may admit the index, and not the server that has its files.
            if NO_ANSWER.search(str(error)):
                raise Unreachable(f"The wheels that {sources} lists cannot be reached. {error}") from error
            raise DeployError(
                f"vLLM {self.version} could not be installed from {sources}. Check dflash_vllm_version and what "
                f"that source holds, or set dflash_vllm_command. {error}"
            ) from error
        warnings = self._add_kernels(uv, sources) if with_kernels else []
        # After a failure the cache stays, so that the next run resumes.
        shutil.rmtree(self._cache, ignore_errors=True)
        if self.device == "cpu":
            cpu_build.add_makers_name(self.folder)
        # The receipt must not reach the disk before the files do. A plain sync would wait for every network disk.
        run(["sync", "-f", self.folder], timeout=None)
        write_record(self._receipt, {"version": self.version, "device": self.device}, PUBLIC)
        return warnings

    def _add_kernels(self, uv: Uv, sources: Sources) -> list[str]:
        try:
            download_kernels(self.command, uv, sources, self._cache)
        except CommandError as error:
            return [f"FlashInfer's prebuilt kernels were not fetched, so vLLM's first start will take longer. {error}"]
        return []

    def _make_environment(self, uv: Uv, sources: Sources) -> None:
        python = suitable_python()
        # A Python that uv fetches must be where the server's user can run it, not in root's home.
        env = {"UV_CACHE_DIR": str(self._cache), "UV_PYTHON_INSTALL_DIR": str(self.layout.tools / "python")}
        try:
            uv.run(sources, "venv", "--python", python[1] if python else FETCHED_PYTHON, self.folder, env=env)
        except CommandError as error:
            if python:
                raise
            raise no_python_error(f"uv could not fetch one: {error}") from None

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
