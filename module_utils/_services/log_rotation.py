"""Rotating the log of a restored server that had no file of its own. Nothing else supervises such a server."""

import fcntl
import time
from typing import BinaryIO

from .._core.rotating import rotate
from .._host.commands import start_daemon
from .._records.instance import Instance

_MOST_BYTES = 50 << 20
_INTERVAL = 2


def open_log(instance: Instance, release_id: str) -> BinaryIO:
    """The lock lasts for as long as any process has this file as its output."""
    # NFS gives a shared lock only to a reader.
    log = instance.log_file(release_id).open("a+b")
    fcntl.flock(log, fcntl.LOCK_SH)
    return log


def start_log_rotation(instance: Instance, release_id: str) -> None:
    start_daemon(instance.layout.agent_command("keep-log", instance.name, release_id))


def rotate_while_open(instance: Instance, release_id: str) -> None:
    """Return once nothing writes to the log, or its release has been removed."""
    path = instance.folder / "logs" / f"{release_id}.log"
    with path.open("ab") as log:
        while instance.release_file(release_id).exists():
            try:
                return fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                rotate(path, _MOST_BYTES)
            time.sleep(_INTERVAL)
    return None
