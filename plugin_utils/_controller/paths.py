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


def this_run() -> Path:
    """Ansible makes this folder for one run, with mode 0700, and deletes it even after Ctrl-C."""
    # Imported here: it takes a third of a second, which the commands that run no playbook need not pay.
    from ansible import constants

    return Path(constants.DEFAULT_LOCAL_TMP)


def memo() -> Memo:
    writable = os.access(nearest_existing(cache().parent), os.W_OK)
    return Memo(cache() / "memo", read_only=not writable)
