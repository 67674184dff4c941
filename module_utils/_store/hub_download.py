"""Bringing a hub repository into the host's store."""

from __future__ import annotations

import fnmatch
import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import read_record, short_digest, waiting_turn, write_record
from .._core.layout import Layout
from .._models.model import DRAFTER_FILES, UNWANTED
from .hub_client import HubClient, HubFile, HubUnreachable
from .marks import Marks
from .store import Store, link_files

_ATTEMPTS = 3
_DOWNLOADS_AT_ONCE = 4
_SHA256_DIGITS = 64


class HubDownload:
    def __init__(self, layout: Layout, instance: str, hub: HubClient, repo: str) -> None:
        self._layout, self._hub, self._repo = layout, hub, repo
        self._store, self._uid = Store(layout), os.geteuid()
        self._marks = Marks(layout, instance)

    def provide(self, kind: str, revision: str, check_mode: bool) -> tuple[Path | None, bool]:
        """Return the model's folder and whether it is new. In check mode a new one is None."""
        record = self._layout.memo().folder / f"hub-{short_digest([self._repo, kind, revision])}.json"
        known = read_record(record) or {}
        if known and not check_mode:
            self._mark(known["checksums"])
        # What was downloaded before must neither depend on the hub nor wait for it.
        is_whole = self._is_whole(known.get("checksums", {}))
        try:
            commit, files = self._hub.listing(self._repo, revision, retry=not is_whole)
        except HubUnreachable:
            if not is_whole:
                raise
            return self._folder(known["checksums"]), False
        files = [file for file in files if _is_needed(file.name, kind)]
        listed = [asdict(file) for file in files]
        if known.get("files") == listed and is_whole:
            return self._folder(known["checksums"]), False
        if check_mode:
            return None, True
        if not files:
            raise DeployError(f"The hub repository {self._repo} holds no model. Correct dflash_{kind}.")
        # Another instance on this host may want the same files.
        with waiting_turn(self._layout.root / "hub.lock"):
            checksums = self._download(commit, files)
        self._mark(checksums)
        links = {name: str(self._layout.blobs / checksum) for name, checksum in checksums.items()}
        link_files(self._folder(checksums), links, check_mode=False)
        write_record(record, {"files": listed, "checksums": checksums})
        return self._folder(checksums), True

    def _folder(self, checksums: dict[str, str]) -> Path:
        return self._layout.models / short_digest(checksums)

    def _mark(self, checksums: dict[str, str]) -> None:
        self._marks.add([self._folder(checksums), *(self._layout.blobs / each for each in checksums.values())])

    def _is_whole(self, checksums: dict[str, str]) -> bool:
        folder = self._folder(checksums)
        return bool(checksums) and all((folder / name).is_file() for name in checksums)

    def _download(self, commit: str, files: Sequence[HubFile]) -> dict[str, str]:
        by_digest = {file.digest: file for file in files}
        sizes = {file.digest: file.size for file in files if len(file.digest) == _SHA256_DIGITS}
        self._marks.add(self._layout.blobs / checksum for checksum in sizes)
        # A killed run may have left whole files.
        self._store.admit(sizes, self._uid)
        self._store.check_room({file.digest: file.size for file in files}, self._uid)
        self._store.open_inbox(self._uid)
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            checksums = dict(zip(by_digest, pool.map(lambda file: self._fetch(commit, file), by_digest.values())))
        return {file.name: checksums[file.digest] for file in files}

    def _fetch(self, commit: str, file: HubFile) -> str:
        """Return the file's SHA-256, once it is in the store."""
        if not self._store.missing({file.digest: file.size}):
            return file.digest
        partial = self._store.inbox(self._uid) / file.digest
        for _ in range(_ATTEMPTS):
            partial.touch()
            if partial.stat().st_size < file.size:
                self._hub.resume(self._repo, commit, file.name, partial)
            if partial.stat().st_size >= file.size and (checksum := self._admit(partial, file)):
                return checksum
        raise DeployError(
            f"{file.name} of {self._repo} arrived {_ATTEMPTS} times cut short or with the wrong checksum. "
            "Run again to resume, and check any mirror or proxy that the host uses."
        )

    def _admit(self, partial: Path, file: HubFile) -> str | None:
        checksum = file.digest
        if len(file.digest) != _SHA256_DIGITS:
            content = partial.read_bytes()
            if hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest() != file.digest:
                partial.unlink()
                return None
            checksum = hashlib.sha256(content).hexdigest()
            partial = partial.rename(partial.with_name(checksum))
        self._store.admit({checksum: file.size}, self._uid)
        # It is still there if the store had it already.
        partial.unlink(missing_ok=True)
        return None if self._store.missing({checksum: file.size}) else checksum


def _is_needed(name: str, kind: str) -> bool:
    if any(part.startswith(".") for part in name.split("/")):
        return False
    matches = any(fnmatch.fnmatch(name, pattern) for pattern in (DRAFTER_FILES if kind == "drafter" else UNWANTED))
    return matches if kind == "drafter" else not matches
