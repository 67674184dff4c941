from __future__ import annotations

import sys

from ..module_utils._core.files import Json, short_digest
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._store.marks import Marks
from ..module_utils._store.rsync_package import provide_rsync
from ..module_utils._store.store import DELIVERY_ARGUMENTS, Store, delivery_of, link_files

DOCUMENTATION = """
module: _store
short_description: Admit the files that have arrived, and say which are missing
description:
  - Internal to M(dflash.deploy.weights).
"""


def store_files(module: Module) -> Json:
    layout = Layout.at(module.settings.root)
    delivery = delivery_of(module.params)
    checksums, sizes, sender = (delivery[name] for name in ("checksums", "sizes", "sender_uid"))
    store, folder = Store(layout), layout.models / short_digest(checksums)
    if not module.check_mode:
        Marks(layout, module.settings.instance).add([folder, *(layout.blobs / checksum for checksum in sizes)])
    notices: list[str] = []
    changed = bool(store.missing(sizes))
    if changed and not module.check_mode:
        store.admit(sizes, sender)
    if missing := store.missing(sizes):
        store.check_room(sizes, sender)
        if module.params["needs_rsync"]:
            notices += provide_rsync(module.check_mode)
        if not module.check_mode:
            store.open_inbox(sender)
    links = {name: str(layout.blobs / checksum) for name, checksum in checksums.items()}
    changed |= link_files(folder, links, check_mode=module.check_mode or bool(missing))
    places = {"folder": str(folder), "inbox": str(store.inbox(sender)), "blobs": str(layout.blobs)}
    return {"changed": changed, "missing": missing, "notices": notices, "python": sys.executable, **places}


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **DELIVERY_ARGUMENTS}, store_files)
