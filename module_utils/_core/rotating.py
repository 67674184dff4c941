"""Bounding a log that another process has open, and appends to."""

import contextlib
import os
from pathlib import Path

from .files import PRIVATE, write_atomically


def rotate(log: Path, most_bytes: int) -> None:
    """Empty a log that has outgrown its bound, and keep its end as NAME.1. A writer cannot be told to reopen it."""
    with contextlib.suppress(OSError), log.open("r+b") as file:
        if os.fstat(file.fileno()).st_size <= most_bytes:
            return
        file.seek(-most_bytes, os.SEEK_END)
        end = file.read()
        # First, since the disk may be full.
        file.truncate(0)
        write_atomically(log.with_name(f"{log.name}.1"), end.partition(b"\n")[2], PRIVATE)
