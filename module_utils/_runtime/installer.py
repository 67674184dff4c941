"""Building an environment with uv, which is taken straight from its wheel: a host needs neither pip nor venv."""

from __future__ import annotations

import shutil
import tempfile
import zipfile
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import write_atomically
from .._core.layout import Layout
from .._host.commands import CommandError, run
from .index import download, find
from .recipe import UV_VERSION, Recipe
from .sources import Sources
from .wheel_platform import no_python_error


def cache_of(layout: Layout) -> Path:
    """Beside the environments, so that files are linked instead of copied, and one disk has to have room."""
    return layout.tools / "uv-cache"


class Installer:
    def __init__(self, layout: Layout, recipe: Recipe, sources: Sources) -> None:
        self._layout = layout
        self._recipe = recipe
        self._sources = recipe.with_torch(sources)
        self._uv = layout.tools / f"uv-{UV_VERSION}/bin/uv"

    def build(self, environment: Path, python: Path | None) -> None:
        """With no Python given, uv fetches one."""
        if not self._uv.exists():
            self._fetch_uv()
        try:
            self._run("venv", "--python", python or self._recipe.platform.python, environment)
        except CommandError as error:
            if python:
                raise
            raise no_python_error(f"uv could not fetch one: {error}") from None
        # uv splits the value of some options at spaces, which dflash_root may hold.
        with tempfile.TemporaryDirectory(prefix="dflash-") as scratch:
            lists = [f"--{name}={path}" for name, path in self._recipe.write_lists(Path(scratch)).items()]
            # The server's user cannot write bytecode here, and would compile it again in every outage.
            options = ["--compile-bytecode", "--link-mode=hardlink", *self._sources.uv_options()]
            self._run("pip", "install", "--python", environment / "bin/python", *options, *lists)
        # After a failure the cache stays, so that the next run resumes.
        shutil.rmtree(cache_of(self._layout), ignore_errors=True)

    def _fetch_uv(self) -> None:
        wheel = find(self._sources, "uv", f"{UV_VERSION}-*manylinux*_{self._recipe.platform.machine}*")
        if wheel is None:
            raise DeployError(
                f"The package index {self._sources} has no uv {UV_VERSION}, with which vLLM is installed. "
                "Add it there, or set dflash_vllm_command."
            )
        with tempfile.TemporaryDirectory(prefix="dflash-") as scratch:
            download(self._sources, wheel, Path(scratch, wheel.name))
            try:
                with zipfile.ZipFile(Path(scratch, wheel.name)) as archive:
                    write_atomically(self._uv, archive.read(f"uv-{UV_VERSION}.data/scripts/uv"), 0o755)
            except (zipfile.BadZipFile, KeyError) as error:
                raise DeployError(f"{wheel.name} from {self._sources} is damaged ({error}). Replace it.") from error

    def _run(self, *arguments: str | Path) -> None:
        env = {
            **self._sources.uv_environment(),
            "UV_CACHE_DIR": str(cache_of(self._layout)),
            # A Python that uv fetches must be where the server's user can run it, not in root's home.
            "UV_PYTHON_INSTALL_DIR": str(self._layout.tools / "python"),
        }
        try:
            run([self._uv, *arguments], env=env, timeout=None)
        except CommandError as error:
            raise CommandError(self._sources.redact(str(error))) from None
