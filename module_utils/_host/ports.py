"""Who listens on a TCP port."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from collections.abc import Iterable
from pathlib import Path

from .._core.errors import DeployError
from .processes import Process

_LISTEN = "0A"


def _listening_sockets(port: int) -> set[str]:
    tables = [table for table in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if table.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {f"socket:[{row[9]}]" for row in rows if row[3] == _LISTEN and row[1].endswith(f":{port:04X}")}


def _open_files(process: Process) -> set[str]:
    targets = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in (process.folder / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.add(os.readlink(link))
    return targets


def listens(processes: Iterable[Process], port: int) -> bool | None:
    """Say whether one of these holds the port, or None where the kernel will not show us."""
    sockets = _listening_sockets(port)
    try:
        return any(sockets & _open_files(process) for process in processes)
    except PermissionError:
        return None


def check_address(listen: str, port: int) -> None:
    """Refuse an address that a new server could not bind. Port 0 checks the interface alone."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(listen, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind(address)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise DeployError(
                f"Port {port} is taken by something other than the server being replaced. "
                "Stop that, or set dflash_port to a free port."
            ) from error
        raise DeployError(
            f"A server cannot listen on {listen} here ({error.strerror}). "
            "Set dflash_listen and dflash_port to an address of this host."
        ) from error
