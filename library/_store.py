from __future__ import annotations

import shutil

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json, short_digest, waiting_turn
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._weights.store import Store, link_files

DOCUMENTATION = """
module: _store
short_description: Admit the files that have arrived, and say which are missing
description:
  - Internal to M(dflash.deploy.weights).
"""


ARGUMENTS = {
    "checksums": {"type": "dict", "required": True},
    "sizes": {"type": "dict", "required": True},
    "sender_uid": {"type": "int", "required": True},
    "needs_rsync": {"type": "bool"},
}


def store_files(module: Module) -> Json:
    layout = Layout.at(module.settings.root)
    checksums, sizes, sender = (module.params[name] for name in ("checksums", "sizes", "sender_uid"))
    store, folder = Store(layout), layout.models / short_digest(checksums)
    changed = bool(store.missing(sizes))
    if changed and not module.check_mode:
        # Another instance may be receiving the same file.
        with waiting_turn(layout.root / "blobs.lock"):
            store.admit(sizes, sender)
    if missing := store.missing(sizes):
        if module.params["needs_rsync"] and not shutil.which("rsync"):
            raise DeployError("rsync is not installed on the host. Install it: the package is called rsync.")
        store.check_room(sizes, sender)
        if not module.check_mode:
            store.open_inbox(sender)
    links = {name: str(layout.blobs / checksum) for name, checksum in checksums.items()}
    changed |= link_files(folder, links, check_mode=module.check_mode or bool(missing))
    return {"changed": changed, "folder": str(folder), "missing": missing, "inbox": str(store.inbox(sender))}


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **ARGUMENTS}, store_files)
