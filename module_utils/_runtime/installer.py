"""Installing packages with uv, from wherever the host's pip is configured to take them."""

from __future__ import annotations

import ast
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from .._core.errors import DeployError
from .._core.layout import Layout
from .._host.commands import CommandError, run

UV_VERSION = "0.13.15"

# uv reads none of pip's settings, and a host behind a private index usually has only those.
_UV_VARIABLE_FOR = {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE", "proxy": "ALL_PROXY"}


def uv_settings_from(pip_config_list: str) -> dict[str, str]:
    """Translate the output of `pip config list` into uv's environment variables."""
    configured = dict(line.split("=", 1) for line in pip_config_list.splitlines() if "=" in line)
    return {
        variable: ast.literal_eval(configured[f"{section}.{option}"])
        for section in ("global", "install", ":env:")
        for option, variable in _UV_VARIABLE_FOR.items()
        if f"{section}.{option}" in configured
    }


class Installer:
    def __init__(self, layout: Layout) -> None:
        self._tools = layout.tools

    def uv(self, *arguments: str | Path) -> None:
        run([self._uv, *arguments], env=self._uv_environment, timeout=None)

    def download(self, python: Path, folder: Path, arguments: Sequence[str | Path]) -> None:
        """Fetch wheels that suit an interpreter, with pip and so with all of pip's configuration."""
        version = run([python, "-c", "import sys; print('%d.%d' % sys.version_info[:2])"]).strip()
        options = ["--no-deps", "--only-binary=:all:", f"--python-version={version}", f"--dest={folder}"]
        run([*self._pip, "download", "--quiet", *options, *arguments], timeout=None)

    @cached_property
    def _pip(self) -> list[str | Path]:
        own = self._tools / "pip"
        for python in (sys.executable, own / "bin/python"):
            try:
                run([python, "-m", "pip", "--version"])
            except CommandError:
                continue
            return [python, "-m", "pip"]
        try:
            run([sys.executable, "-m", "venv", "--clear", own], timeout=300)
        except CommandError as error:
            raise DeployError(
                f"vLLM cannot be installed, because {sys.executable} has neither pip nor venv. "
                "Install python3-venv, or set dflash_vllm_command to a vllm that is on the host."
            ) from error
        return [own / "bin/python", "-m", "pip"]

    @cached_property
    def _uv(self) -> Path:
        folder = self._tools / f"uv-{UV_VERSION}"
        if not folder.is_dir():
            draft = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(draft, ignore_errors=True)
            run([*self._pip, "install", "--quiet", f"--target={draft}", f"uv=={UV_VERSION}"], timeout=None)
            draft.rename(folder)
        return folder / "bin/uv"

    @cached_property
    def _uv_environment(self) -> dict[str, str]:
        return {
            **uv_settings_from(run([*self._pip, "config", "list"])),
            **os.environ,
            # A Python that uv fetches must be where the server's user can run it, not in root's home.
            "UV_PYTHON_INSTALL_DIR": str(self._tools / "python"),
        }
