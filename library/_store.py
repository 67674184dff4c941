from __future__ import annotations

import sys
from dataclasses import asdict

from ..module_utils._core.files import Json, short_digest
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import from_json
from ..module_utils._core.transfer import Delivery, Receipt
from ..module_utils._store.marks import Marks
from ..module_utils._store.store import DELIVERY_ARGUMENT, Store, link_files, rsync_installer

DOCUMENTATION = """
module: _store
short_description: Admit the files that have arrived, and say which are missing
description:
  - Internal to M(dflash.deploy.weights).
"""


def store_files(module: Module) -> Json:
    layout = Layout.at(module.settings.root)
    delivery = from_json(Delivery, module.params["delivery"])
    checksums, sizes, sender = delivery.checksums, delivery.sizes, delivery.sender
    store, folder = Store(layout), layout.models / short_digest(checksums)
    if not module.check_mode:
        Marks(layout, module.settings.instance).add([folder, *(layout.blobs / checksum for checksum in sizes)])
    changed = bool(store.missing(sizes))
    if changed and not module.check_mode:
        store.admit(sizes, sender)
    missing, installer = store.missing(sizes), None
    if missing:
        store.check_room(sizes, sender)
        installer = rsync_installer(delivery)
        if not module.check_mode:
            store.open_inbox(sender)
    links = {name: str(layout.blobs / checksum) for name, checksum in checksums.items()}
    changed |= link_files(folder, links, check_mode=module.check_mode or bool(missing))
    inbox = str(store.inbox(sender))
    return asdict(Receipt(changed, missing, inbox, installer, str(folder), str(layout.blobs), sys.executable))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **DELIVERY_ARGUMENT}, store_files)
