"""Other projects' data, which some checkouts have beside them and which is never copied in."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def cases(pattern):
    """Return one pytest parameter for each match, or one that is skipped."""
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"../shared/{pattern} is absent"))
    return [pytest.param(path, id=path.name) for path in sorted(SHARED.glob(pattern))] or [absent]
