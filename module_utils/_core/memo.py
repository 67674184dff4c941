"""Remembering slow answers, such as a large file's checksum."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar, cast

from .errors import DeployError
from .files import read_record, short_digest, stamp, waiting_turn, write_record

T = TypeVar("T")


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


@dataclass(frozen=True)
class Memo:
    folder: Path
    read_only: bool = False

    def recall(self, question: object, answer: Callable[[], T], keep: Callable[[T], bool] = lambda value: True) -> T:
        """Return the remembered answer to a question (both JSON values), or work it out once."""
        path = self._file(question)
        # Ansible's forks all ask at the same moment; one works while the others wait.
        with contextlib.nullcontext() if self.read_only else waiting_turn(path.with_suffix(".lock")):
            with contextlib.suppress(DeployError, KeyError):
                return cast(T, (read_record(path) or {})["answer"])
            value = answer()
            if not self.read_only and keep(value):
                write_record(path, {"answer": value})
            return value

    def sha256(self, path: Path, hash_file: Callable[[Path], str] = sha256_of) -> str:
        return self.recall(_checksum_question(path), lambda: hash_file(path))

    def knows_sha256(self, path: Path) -> bool:
        """Unlike `sha256`, this never waits for another who is working it out."""
        return self._file(_checksum_question(path)).exists()

    def _file(self, question: object) -> Path:
        return self.folder / f"{short_digest(question)}.json"


def _checksum_question(path: Path) -> object:
    return ["sha256", str(path.resolve()), stamp(path)]
