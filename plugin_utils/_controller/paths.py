"""Places on the controller."""

from __future__ import annotations

import os
from pathlib import Path

from ...module_utils._core.files import nearest_existing
from ...module_utils._core.memo import Memo

# In a checkout this file is reached through a link, and the roles lie beside the link.
ROLES = Path(os.path.abspath(__file__)).parents[3] / "roles"
CALIBRATION = Path(__file__).parents[1] / "_calibration"


def cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dflash-deploy"


def reports() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "dflash-deploy/reports"


def memo() -> Memo:
    writable = os.access(nearest_existing(cache().parent), os.W_OK)
    return Memo(cache() / "memo", read_only=not writable)
