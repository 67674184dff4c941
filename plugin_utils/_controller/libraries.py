"""Libraries that only some runs need. The wheel brings them all, and a Galaxy tarball brings none."""

from __future__ import annotations

import importlib.util
import sys

from ...module_utils._core.errors import DeployError
from .paths import ROLES


def require(library: str, purpose: str) -> None:
    if importlib.util.find_spec(library) is None:
        raise DeployError(
            f"The controller needs the Python library {library} {purpose}. "
            f"Run: {sys.executable} -m pip install -r {ROLES.with_name('requirements.txt')}"
        )
