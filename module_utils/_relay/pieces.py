"""Checking a file piece by piece, so that its beginning can be passed on before its end has come."""

from __future__ import annotations

import contextlib
import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

_SMALLEST_PIECE = 256 << 10
_MOST_PIECES = 1024
_FLUSH_STEP = 8 << 20


class WrongPiece(Exception):
    pass


def _piece_size(file_size: int) -> int:
    return max(_SMALLEST_PIECE, -(-file_size // _MOST_PIECES))


def piece_checksums(path: Path) -> list[str]:
    size = _piece_size(path.stat().st_size)
    with path.open("rb") as file:
        return [hashlib.sha256(piece).hexdigest() for piece in iter(lambda: file.read(size), b"")]


@dataclass(frozen=True)
class GrowingFile:
    """A file in the inbox. Peers read it as it grows, so only pieces that are right are added."""

    path: Path
    size: int
    checksums: list[str]

    @property
    def length(self) -> int:
        return self.path.stat().st_size

    def truncate_to_verified(self) -> None:
        """Create the file, or cut what an earlier run left back to its last good piece."""
        self.path.touch()
        good = 0
        with contextlib.suppress(WrongPiece):
            while piece := self._piece_at(good, self.path):
                good += len(piece)
        os.truncate(self.path, good)

    def extend_from(self, landing: Path) -> None:
        """Add the whole pieces that another file has beyond this one's end."""
        with self.path.open("ab") as file:
            while piece := self._piece_at(start := file.tell(), landing):
                file.write(piece)
                file.flush()
                begin, end = (offset - offset % _FLUSH_STEP for offset in (start, file.tell()))
                if end > begin:
                    # This sets the disk writing now, rather than when the file is admitted. The pages stay cached.
                    os.posix_fadvise(file.fileno(), begin, end - begin, os.POSIX_FADV_DONTNEED)

    def _piece_at(self, start: int, source: Path) -> bytes | None:
        step = _piece_size(self.size)
        end = min(start + step, self.size)
        if start == end or source.stat().st_size < end:
            return None
        with source.open("rb") as file:
            file.seek(start)
            piece = file.read(end - start)
        if hashlib.sha256(piece).hexdigest() != self.checksums[start // step]:
            raise WrongPiece
        return piece
