"""Reading what was appended to a log file."""

import os
from pathlib import Path

_MOST_BYTES = 1 << 20


class LogTail:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = path.stat().st_size if os.path.isfile(path) else 0

    def rewind(self) -> None:
        self._start = 0

    def read(self) -> str:
        if not os.path.isfile(self._path) or not os.access(self._path, os.R_OK):
            return ""
        with self._path.open("rb") as file:
            end = file.seek(0, os.SEEK_END)
            rotated = end < self._start
            start = 0 if rotated else self._start
            if file.seek(max(start, end - _MOST_BYTES)) > start:
                # Half a key would not be masked.
                file.readline()
            return file.read().decode(errors="replace")
