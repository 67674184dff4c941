"""Places on the controller."""

import os
from pathlib import Path

from ...module_utils._core.files import nearest_existing
from ...module_utils._core.memo import Memo

# In a checkout this file is reached through a link, and the roles lie beside the link.
ROLES = Path(os.path.abspath(__file__)).parents[3] / "roles"
CALIBRATION = Path(__file__).parents[1] / "_calibration"


def _xdg(variable: str, default: str) -> Path:
    """The specification has a relative path ignored."""
    configured = Path(os.environ.get(variable, ""))
    return (configured if configured.is_absolute() else Path.home() / default) / "dflash-deploy"


def cache() -> Path:
    return _xdg("XDG_CACHE_HOME", ".cache")


def reports() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state") / "reports"


def memo() -> Memo:
    writable = os.access(nearest_existing(cache().parent), os.W_OK)
    return Memo(cache() / "memo", read_only=not writable)
