"""supervisor is pure Python, so the controller's copy serves a host that has no pip and no network."""

from __future__ import annotations

from pathlib import Path

from .libraries import require


def supervisor_sources() -> dict[str, str]:
    require("supervisor", "for hosts without systemd or root")
    import supervisor

    package = Path(supervisor.__file__).parent
    paths = (*package.glob("*.py"), *package.glob("medusa/*.py"), package / "version.txt")
    return {path.relative_to(package.parent).as_posix(): path.read_text(encoding="utf-8") for path in paths}
