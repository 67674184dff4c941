"""Copying a weights file under other tensor names. The data is passed through untouched."""

import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .._core.files import PUBLIC, make_folder, sync


def copy_renamed(source: Path, destination: Path, rename: Callable[[str], str]) -> None:
    make_folder(destination.parent)
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        with source.open("rb") as original, partial.open("wb") as copy:
            entries = json.loads(original.read(int.from_bytes(original.read(8), "little")))
            header = json.dumps({rename(name): entry for name, entry in entries.items()}).encode()
            header += b" " * (-len(header) % 8)
            copy.write(len(header).to_bytes(8, "little") + header)
            shutil.copyfileobj(original, copy, 8 << 20)
        partial.chmod(PUBLIC)
        sync(partial)
        os.replace(partial, destination)
    finally:
        partial.unlink(missing_ok=True)
