"""The controller's libraries, and the pure-Python ones that it lends to hosts with no pip and no network."""

import importlib.util
import sys
from pathlib import Path

from ...module_utils._core.errors import DeployError
from .paths import ROLES


def require(library: str, purpose: str) -> None:
    """The wheel brings them all, and a Galaxy tarball brings none."""
    if importlib.util.find_spec(library) is None:
        raise DeployError(
            f"The controller needs the Python library {library} {purpose}. "
            f"Run: {sys.executable} -m pip install -r {ROLES.with_name('requirements.txt')}"
        )


def _sources(library: str, *patterns: str) -> dict[str, str]:
    package = Path(str(importlib.import_module(library).__file__)).parent
    paths = (path for pattern in patterns for path in package.glob(pattern))
    return {path.relative_to(package.parent).as_posix(): path.read_text(encoding="utf-8") for path in paths}


def supervisor_sources() -> dict[str, str]:
    require("supervisor", "for hosts without systemd or root")
    return _sources("supervisor", "*.py", "medusa/*.py", "version.txt")


def payload() -> dict[str, str]:
    """Return what _core/payload.py receives. Without its C extension, PyYAML falls back to Python by itself."""
    templates = (ROLES / "cutover/templates").glob("*.j2")
    return {**_sources("yaml", "*.py"), **{f"templates/{path.name}": path.read_text() for path in templates}}
