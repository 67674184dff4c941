"""Reading a release's weights into the page cache before the stop, so that the outage does not wait for a disk."""

import contextlib
import os
from pathlib import Path

from .._gpus.nvidia import system_memory
from .._records.release import Release

# The rest is for the two servers themselves.
_SHARE_OF_AVAILABLE = 0.7
_CHUNK = 1 << 26


def warm(release: Release) -> None:
    folders = [str(each) for each in (release.target, release.drafter) if each]
    with contextlib.suppress(OSError):
        files = [file for folder in filter(os.path.isabs, folders) for file in Path(folder).glob("*.safetensors")]
        if sum(file.stat().st_size for file in files) >> 20 <= _SHARE_OF_AVAILABLE * system_memory()["available_mib"]:
            for file in files:
                _read(file)


def _read(path: Path) -> None:
    with path.open("rb") as source, open(os.devnull, "wb") as sink:
        while os.sendfile(sink.fileno(), source.fileno(), None, _CHUNK):
            pass
