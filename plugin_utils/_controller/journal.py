"""When each host took each step of this run, for its report."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path

from ...module_utils._core.files import Json, short_digest
from . import paths


def _file(host: str) -> Path:
    return paths.this_run() / f"journal-{short_digest(host)}.jsonl"


@contextlib.contextmanager
def noting(host: str, step: str) -> Iterator[Json]:
    """Yield the entry, to add to."""
    entry = {"step": step, "began": time.time()}
    try:
        yield entry
    finally:
        with contextlib.suppress(OSError), _file(host).open("a") as file:
            file.write(json.dumps({**entry, "ended": time.time()}) + "\n")


def steps_of(host: str) -> list[Json]:
    with contextlib.suppress(OSError, ValueError):
        return list(map(json.loads, _file(host).read_bytes().splitlines()))
    return []
