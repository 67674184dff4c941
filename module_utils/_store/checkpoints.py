"""Checking one SHA-256 on several cores.

Whoever hashes a file first notes the hash's state at the start of each segment. Another can then hash all segments at
once: if each ends in the state that the next began with, the result is the whole file's SHA-256, whoever supplied the
states. hashlib hides the state, so this calls OpenSSL, which ssh has brought to every host.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .._core.memo import sha256_of

_SEGMENTS = 8
_SMALLEST_SEGMENT = 16 << 20
# It stays in the processor's cache between the read and the hash.
_CHUNK = 256 << 10


class _Context(ctypes.Structure):
    """SHA256_CTX, as openssl/sha.h declares it."""

    _fields_ = (
        ("h", ctypes.c_uint32 * 8),
        ("Nl", ctypes.c_uint32),
        ("Nh", ctypes.c_uint32),
        ("data", ctypes.c_uint32 * 16),
        ("num", ctypes.c_uint32),
        ("md_len", ctypes.c_uint32),
    )


@functools.cache
def _libcrypto() -> ctypes.CDLL | None:
    for name in ("libcrypto.so.3", "libcrypto.so.1.1"):
        with contextlib.suppress(OSError):
            if hasattr(library := ctypes.CDLL(name), "SHA256_Init"):
                return library
    return None


class _Hash:
    def __init__(self, library: ctypes.CDLL, offset: int = 0, state: str = "") -> None:
        self._library, self._offset, self._context = library, offset, _Context()
        library.SHA256_Init(ctypes.byref(self._context))
        if offset:
            self._context.h[:] = [int(state[start : start + 8], 16) for start in range(0, 64, 8)]
            self._context.Nh, self._context.Nl = divmod(offset * 8, 1 << 32)

    def advance(self, path: Path, end: int) -> str:
        """Hash up to this offset, and return the state there."""
        chunk = ctypes.create_string_buffer(_CHUNK)
        with path.open("rb", buffering=0) as file:
            file.seek(self._offset)
            while count := file.readinto(memoryview(chunk)[: end - self._offset]):
                self._library.SHA256_Update(ctypes.byref(self._context), chunk, ctypes.c_size_t(count))
                self._offset += count
        return "".join(f"{word:08x}" for word in self._context.h)

    def finish(self, path: Path) -> str:
        self.advance(path, sys.maxsize)
        digest = ctypes.create_string_buffer(32)
        self._library.SHA256_Final(digest, ctypes.byref(self._context))
        return digest.raw.hex()


def _offsets(path: Path) -> range:
    """Where each segment but the first begins. The state is whole only between SHA-256's blocks of 64 bytes."""
    size = path.stat().st_size
    step = max(_SMALLEST_SEGMENT, -(-size // (_SEGMENTS * _CHUNK)) * _CHUNK)
    return range(step, size, step)


def sha256_with_checkpoints(path: Path) -> tuple[str, list[str]]:
    if not (library := _libcrypto()):
        return sha256_of(path), []
    whole = _Hash(library)
    checkpoints = [whole.advance(path, offset) for offset in _offsets(path)]
    return whole.finish(path), checkpoints


def has_sha256(path: Path, checksum: str, checkpoints: Sequence[str]) -> bool:
    """Checkpoints only save time: wrong ones neither pass a bad file nor fail a good one."""
    offsets = _offsets(path)
    if checkpoints and len(checkpoints) == len(offsets) and (library := _libcrypto()):
        segments = [_Hash(library), *map(functools.partial(_Hash, library), offsets, checkpoints)]
        with ThreadPoolExecutor(_SEGMENTS) as pool:
            states = pool.map(lambda segment, end: segment.advance(path, end), segments, offsets)
            if segments[-1].finish(path) == checksum and list(states) == list(checkpoints):
                return True
    return sha256_of(path) == checksum
