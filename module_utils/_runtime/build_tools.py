"""What Triton needs to compile its launcher when vLLM first starts on a GPU."""

from __future__ import annotations

import shutil
from pathlib import Path

from .._host.commands import run

_HAS_HEADERS = "import os, sysconfig; print(os.path.exists(sysconfig.get_path('include') + '/Python.h'))"


def build_tools_warning(python: Path | None) -> str | None:
    """A Python that uv fetches, given as None, brings its headers."""
    missing = [] if shutil.which("gcc") or shutil.which("clang") else ["gcc"]
    if python and run([python, "-B", "-c", _HAS_HEADERS]).strip() != "True":
        missing.append(f"{python.name}-dev (on Fedora and RHEL, {python.name}-devel)")
    if not missing:
        return None
    return (
        "On a GPU, vLLM compiles C against Python's headers as it starts, and will probably fail without the "
        f"means. Install {' and '.join(missing)}."
    )
