"""Telling, without reading it, whether a model may have changed."""

from pathlib import Path

from .._core.files import stamp
from .model import Drafter, Target


def stamps_of(kind: str, path: Path) -> list[object]:
    """Raise DeployError or OSError where it is no model."""
    if kind == "target":
        files = list(Target.at(path).files().values())
    else:
        drafter = Drafter.at(path)
        files = [*drafter.files().values(), *filter(None, [drafter.companion("config.json")])]
    return [[str(file), stamp(file)] for file in sorted(files)]
