"""Files on the host, stored by content. A blob exists only once its checksum has been confirmed here."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import pwd
import shutil
import stat
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import PUBLIC, make_folder, nearest_existing, short_digest, stamp, sync, waiting_turn
from .._core.layout import Layout
from .._core.settings import Settings
from .._core.transfer import Delivery, Receipt
from .._core.trust import find_for_others
from .._host.packages import how_to_install, usable_manager
from .checkpoints import has_sha256
from .marks import Marks

_WEIGHTS_NEED = "The weights need"
_HASHES_AT_ONCE = 4
# Enough to reach past a header, into the weights.
_BEGINNING = 4 << 20


def provisional_name(path: Path) -> str:
    """Name a file without reading it all. Two files never share a name, or one's rsync could write into the other."""
    identity = json.dumps([str(path.resolve()), stamp(path)]).encode()
    return _likeness(path, path.stat().st_size) + hashlib.sha256(identity).hexdigest()[:32]


def _likeness(path: Path, size: int) -> str:
    """Digest a file of this size by its beginning, which a partial copy has too. It proves only that two differ."""
    with path.open("rb") as file:
        return hashlib.sha256(b"%d\0%b" % (size, file.read(_BEGINNING))).hexdigest()[:32]


def rsync_installer(delivery: Delivery) -> str | None:
    """Return the package manager that must install rsync before these files can arrive, if any must."""
    if not delivery.needs_rsync or find_for_others("rsync"):
        return None
    if manager := usable_manager():
        return manager
    raise DeployError(f"rsync is not installed on the host. {how_to_install(['rsync'])}")


class Store:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def missing(self, sizes: Mapping[str, int]) -> list[str]:
        return [checksum for checksum, size in sizes.items() if _size(self._layout.blobs / checksum) != size]

    def may_have(self, name: str, size: int, sender_uid: int) -> bool:
        """Say whether the file with this provisional name may be here under its checksum, whole or in part."""
        whole = [blob for blob in self._layout.blobs.glob("*") if _size(blob) == size]
        partial = [path for path in self.inbox(sender_uid).glob("*") if path.name != name and _size(path)]
        for path in (*whole, *partial):
            # Another instance may admit or prune it at any moment.
            with contextlib.suppress(OSError):
                if name.startswith(_likeness(path, size)):
                    return True
        return False

    def rename_arrivals(self, former_names: Mapping[str, str], sender_uid: int) -> None:
        """Name by their checksums the files that were sent before those were known."""
        inbox = self.inbox(sender_uid)
        for checksum, name in former_names.items():
            with contextlib.suppress(FileNotFoundError):
                if (inbox / name).stat().st_size > (_size(inbox / checksum) or 0):
                    (inbox / name).rename(inbox / checksum)
                else:
                    (inbox / name).unlink()

    def inbox(self, sender_uid: int) -> Path:
        return self._layout.incoming / str(sender_uid)

    def bytes_to_arrive(self, sizes: Mapping[str, int], sender_uid: int) -> int:
        inbox = self.inbox(sender_uid)
        return sum(sizes[checksum] - (_size(inbox / checksum) or 0) for checksum in self.missing(sizes))

    def check_room(self, sizes: Mapping[str, int], sender_uid: int, what: str = _WEIGHTS_NEED) -> None:
        inbox, needed = self.inbox(sender_uid), self.bytes_to_arrive(sizes, sender_uid)
        free = shutil.disk_usage(nearest_existing(inbox)).free
        if needed > free:
            raise DeployError(
                f"{what} {needed / 2**30:.1f} GiB under {self._layout.root}, which has "
                f"{free / 2**30:.1f} GiB free. Make room, or set dflash_root to a larger disk."
            )

    def open_inbox(self, sender_uid: int) -> None:
        """Let the ssh user write here, so that rsync needs no sudo, and any become method works."""
        inbox = self.inbox(sender_uid)
        make_folder(inbox)
        closed = [path for path in inbox.parents if not _can_enter(path, sender_uid)]
        if closed:
            raise DeployError(
                f"The ssh user, who receives the files, cannot enter {closed[-1]}. "
                "Set dflash_root to a folder that both it and the become user can reach."
            )
        if os.geteuid() == 0:
            os.chown(inbox, sender_uid, -1)
        inbox.chmod(0o700 if os.geteuid() in (0, sender_uid) else 0o1777)

    def ask_for(self, delivery: Delivery, what: str | None, check_mode: bool = False) -> Receipt:
        """Say which files are missing, and get ready for them. With no `what`, the caller has checked the room."""
        missing, installer = self.missing(delivery.sizes), None
        if missing:
            if what:
                # In check mode, what was sent early still has its provisional name.
                inbox, early = self.inbox(delivery.sender), delivery.former_names
                names = {each: early[each] for each in missing if each in early and (inbox / early[each]).exists()}
                self.check_room(
                    {names.get(each, each): delivery.sizes[each] for each in missing}, delivery.sender, what
                )
            installer = rsync_installer(delivery)
            if not check_mode:
                self.open_inbox(delivery.sender)
        return Receipt(bool(missing), missing, str(self.inbox(delivery.sender)), installer)

    def admit(
        self, sizes: Mapping[str, int], sender_uid: int, checkpoints: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        """Make blobs of the files that have arrived whole, and delete those that are corrupt."""
        # Another instance may be receiving the same file.
        with waiting_turn(self._layout.root / "blobs.lock"), ThreadPoolExecutor(_HASHES_AT_ONCE) as pool:
            inbox, known = self.inbox(sender_uid), checkpoints or {}
            list(
                pool.map(lambda each: self._admit(inbox / each, sizes[each], known.get(each, ())), self.missing(sizes))
            )

    def _admit(self, arrived: Path, size: int, checkpoints: Sequence[str]) -> None:
        unchecked = self._layout.blobs / f".{arrived.name}"
        if not arrived.is_symlink() and (length := _size(arrived)) is not None and length >= size:
            make_folder(self._layout.blobs)
            _take(arrived, unchecked)
        # Otherwise only what a run left when it was killed during the hashing.
        elif unchecked.is_symlink() or _size(unchecked) != size:
            return
        _own(unchecked)
        # The disk writes while the processor hashes.
        with ThreadPoolExecutor(1) as pool:
            written = pool.submit(sync, unchecked)
            is_right = has_sha256(unchecked, arrived.name, checkpoints)
            written.result()
        if is_right:
            unchecked.rename(self._layout.blobs / arrived.name)
            sync(self._layout.blobs)
        else:
            unchecked.unlink()


def _can_enter(folder: Path, uid: int) -> bool:
    status = folder.stat()
    if uid in (0, os.geteuid(), status.st_uid) or status.st_mode & stat.S_IXOTH:
        return True
    user = pwd.getpwuid(uid)
    return bool(status.st_mode & stat.S_IXGRP) and status.st_gid in os.getgrouplist(user.pw_name, user.pw_gid)


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None


def _take(arrived: Path, destination: Path) -> None:
    """Put a file out of the sender's reach before it is checked."""
    if os.geteuid() in (0, arrived.stat().st_uid):
        shutil.move(arrived, destination)
    else:
        shutil.copyfile(arrived, destination)
        arrived.unlink()


def _own(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        os.fchown(descriptor, os.geteuid(), os.getegid())
        os.fchmod(descriptor, PUBLIC)
    finally:
        os.close(descriptor)


def link_files(folder: Path, targets: Mapping[str, str], check_mode: bool) -> bool:
    """Give a folder these links, and say whether that changed it."""
    wrong = {
        folder / name: target
        for name, target in targets.items()
        if not (folder / name).is_symlink() or os.readlink(folder / name) != target
    }
    for link, target in () if check_mode else wrong.items():
        make_folder(link.parent)
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        sync(link.parent)
    return bool(wrong)


def receive_weights(settings: Settings, delivery: Delivery, check_mode: bool) -> Receipt:
    """Admit the files that have arrived, and say which are missing."""
    layout = Layout.at(settings.root)
    checksums, sizes, sender = delivery.checksums, delivery.sizes, delivery.sender
    store, folder = Store(layout), layout.models / short_digest(checksums)
    if not check_mode:
        blobs = [layout.blobs / checksum for checksum in sizes]
        Marks(layout, settings.instance).add(blobs if delivery.provisional else [folder, *blobs])
    if delivery.provisional:
        # Only the checksums can then tell which files are wanted, and how much room they need.
        is_doubtful = any(store.may_have(name, sizes[name], sender) for name in delivery.provisional)
        return Receipt() if is_doubtful else store.ask_for(delivery, _WEIGHTS_NEED, check_mode)
    lacking = store.missing(sizes)
    if lacking and not check_mode:
        store.rename_arrivals({each: name for each, name in delivery.former_names.items() if each in lacking}, sender)
        store.admit(sizes, sender, delivery.checkpoints)
    receipt = store.ask_for(delivery, _WEIGHTS_NEED, check_mode)
    links = {name: str(layout.blobs / checksum) for name, checksum in checksums.items()}
    changed = link_files(folder, links, check_mode=check_mode or bool(receipt.missing)) or bool(lacking)
    return replace(receipt, changed=changed, folder=str(folder), blobs=str(layout.blobs), python=sys.executable)
