"""Ansible packs each module once in a run, which takes a second. With this, one test session's runs share the packs."""

import hashlib
import os
from pathlib import Path

from ansible import constants
from ansible.plugins.callback import CallbackBase


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "keep_modules"

    def __init__(self):
        super().__init__()
        # Some tests run another release of ours.
        whose = hashlib.sha256(repr([constants.__file__, constants.COLLECTIONS_PATHS]).encode()).hexdigest()
        kept = Path(os.environ["DFLASH_TEST_MODULES"], whose)
        kept.mkdir(exist_ok=True)
        Path(constants.DEFAULT_LOCAL_TMP, "ansiballz_cache").symlink_to(kept)
