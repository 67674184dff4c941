"""Reading a Python process's arguments and environment from its memory, once setproctitle has wiped the kernel's.

Python keeps a copy of the one and the C library of the other, each reached from a static variable. Where those lie
differs between builds, so they are found by their shape. Nothing is written, and the process is not paused.
"""

from __future__ import annotations

import array
import bisect
import contextlib
import itertools
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from .processes import Process

_WORD = 8
_PAGE = 4096
_MOST_ARGUMENTS = 1024
_LONGEST = 1 << 20
_LARGEST_STATIC = 16 << 20
_WIDE = f"utf-32-{sys.byteorder[0]}e"
_PYTHON = re.compile(r"/(lib)?python[^/]*$")
_PYTHON_OR_LIBC = re.compile(rf"{_PYTHON.pattern}|/(libc[.-]|ld-musl)[^/]*$")
_VARIABLE = re.compile(rb"[!-<>-~]+=")


@dataclass(frozen=True)
class _Region:
    start: int
    end: int
    file: str


class _Memory:
    def __init__(self, process: Process, descriptor: int) -> None:
        self._descriptor = descriptor
        self._writable = []
        for line in (process.folder / "maps").read_text(errors="replace").splitlines():
            span, permissions, _, _, _, *file = line.split(maxsplit=5)
            if permissions.startswith("rw"):
                start, end = (int(each, 16) for each in span.split("-"))
                self._writable.append(_Region(start, end, "".join(file)))
        self._starts = [region.start for region in self._writable]

    def statics(self, files: re.Pattern[str]) -> Iterator[array.array[int]]:
        """Yield the static variables of these files. Those that start as zero lie in the next region, unnamed."""
        for region, following in zip(self._writable, self._writable[1:]):
            if files.search(region.file):
                end = following.end if following.start == region.end and not following.file else region.end
                yield array.array("Q", self._read(region.start, min(end - region.start, _LARGEST_STATIC)))

    def is_writable(self, address: int) -> bool:
        at = bisect.bisect_right(self._starts, address) - 1
        return at >= 0 and address < self._writable[at].end

    def words(self, address: int, count: int) -> array.array[int]:
        return array.array("Q", self._read(address, count * _WORD) if address % _WORD == 0 else b"")

    def terminated(self, address: int, width: int) -> bytes:
        """Read up to the first item that is zero. Raise ValueError if there is none."""
        data = b""
        while len(data) < _LONGEST and (page := self._read(address + len(data), _PAGE)):
            data += page
            for zero in re.finditer(b"(?=%b)" % bytes(width), data):
                if zero.start() % width == 0:
                    return data[: zero.start()]
        raise ValueError("unterminated")

    def _read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            return b""


@contextlib.contextmanager
def _memory_of(process: Process) -> Iterator[_Memory]:
    with open(process.folder / "mem", "rb", buffering=0) as file:
        yield _Memory(process, file.fileno())


def argument_lists(process: Process) -> list[list[str]]:
    """Return each list of wide strings that the interpreter holds: a length, then a pointer. One is sys.orig_argv."""
    found = []
    with _memory_of(process) as memory:
        for words in memory.statics(_PYTHON):
            for length, address in zip(words, itertools.islice(words, 1, None)):
                if 2 < length <= _MOST_ARGUMENTS and memory.is_writable(address):
                    with contextlib.suppress(ValueError):
                        items = (memory.terminated(each, 4) for each in memory.words(address, length))
                        found.append([item.decode(_WIDE, "surrogatepass") for item in items])
    return found


def environment(process: Process) -> dict[str, str]:
    """Return what `environ` points to: the longest list that holds nothing but NAME=VALUE."""
    best: list[bytes] = []
    with _memory_of(process) as memory:
        pointers = {word for words in memory.statics(_PYTHON_OR_LIBC) for word in set(words)}
        for address in filter(memory.is_writable, pointers):
            with contextlib.suppress(ValueError):
                best = max(best, _variables_at(memory, address), key=len)
    return dict(os.fsdecode(entry).split("=", 1) for entry in best)


def _variables_at(memory: _Memory, address: int) -> list[bytes]:
    first = memory.words(address, 1)
    if not first or not memory.is_writable(first[0]):
        return []
    entries = []
    for pointer in array.array("Q", memory.terminated(address, _WORD)):
        entries.append(memory.terminated(pointer, 1))
        if not _VARIABLE.match(entries[-1]):
            return []
    return entries
