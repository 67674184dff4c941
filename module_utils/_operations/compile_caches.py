"""The hosts' parts in passing compile caches from one that runs a launch to one that is about to."""

from __future__ import annotations

import os
import tarfile
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.memo import sha256_of
from .._core.settings import Settings
from .._core.transfer import Delivery, Receipt
from .._records.instance import Instance
from .._runtime.compile_caches import pack, unpack
from .._store.marks import Marks
from .._store.store import Store


@dataclass(frozen=True)
class Packed:
    """The archive, which is named by its checksum. It is None where there was nothing to pack."""

    path: str | None


def pack_caches(settings: Settings, delivery: Delivery, check_mode: bool) -> Packed:
    """Leave the archive in the ssh user's inbox, where pruning would find one that is never collected."""
    instance = Instance.of(settings)
    store, current, partial = Store(instance.layout), instance.current(), instance.folder / "compile-caches.partial"
    if current is None:
        return Packed(None)
    try:
        with partial.open("wb") as archive:
            os.fchmod(archive.fileno(), 0o600)
            if not pack(current.launch, archive):
                return Packed(None)
        store.open_inbox(delivery.sender)
        partial.chmod(0o644)
        return Packed(str(partial.rename(store.inbox(delivery.sender) / sha256_of(partial))))
    finally:
        partial.unlink(missing_ok=True)


def discard_caches(settings: Settings, delivery: Delivery, check_mode: bool) -> Receipt:
    for checksum in delivery.sizes:
        (Store(Instance.of(settings).layout).inbox(delivery.sender) / checksum).unlink(missing_ok=True)
    return Receipt()


def receive_caches(settings: Settings, delivery: Delivery, check_mode: bool) -> Receipt:
    """The one file is named after the release that it is for. Once it has arrived, unpack it and delete it."""
    instance, ((release_id, checksum),) = Instance.of(settings), delivery.checksums.items()
    store, blob = Store(instance.layout), instance.layout.blobs / checksum
    Marks(instance.layout, settings.instance).add([blob])
    store.admit(delivery.sizes, delivery.sender)
    if (receipt := store.ask_for(delivery, "The compile caches need")).missing:
        return receipt
    try:
        with blob.open("rb") as archive:
            return Receipt(changed=unpack(instance.release(release_id).launch, archive))
    except (tarfile.TarError, EOFError) as error:
        raise DeployError(f"Their archive is damaged: {error}.") from error
    finally:
        blob.unlink(missing_ok=True)


STEPS = {"pack_caches": pack_caches, "discard_caches": discard_caches, "receive_caches": receive_caches}
