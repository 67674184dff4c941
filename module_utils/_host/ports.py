"""Who listens on a TCP port."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import socket
import struct
from collections.abc import Iterable
from pathlib import Path

from .._core.errors import DeployError
from .processes import Process

_LISTEN = "0A"


def _listeners() -> dict[str, tuple[str, int]]:
    """Return the address of each listening socket, by the name that it has among a process's open files."""
    found = {}
    for family, name in ((socket.AF_INET, "tcp"), (socket.AF_INET6, "tcp6")):
        table = Path("/proc/thread-self/net", name)
        for row in map(str.split, table.read_text().splitlines()[1:] if table.exists() else []):
            if row[3] == _LISTEN:
                digits, port = row[1].split(":")
                packed = b"".join(struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
                found[f"socket:[{row[9]}]"] = socket.inet_ntop(family, packed), int(port, 16)
    return found


def _sockets_of(process: Process) -> set[str]:
    targets = set()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for link in (process.folder / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.add(os.readlink(link))
    return {target for target in targets if target.startswith("socket:")}


def listens(processes: Iterable[Process], port: int) -> bool | None:
    """Say whether one of these holds the port, or None where the kernel will not show us."""
    # The kernel's table is slow to read, and most processes have no socket.
    listening = functools.cache(lambda: {name for name, address in _listeners().items() if address[1] == port})
    try:
        return any(held & listening() for held in map(_sockets_of, processes) if held)
    except PermissionError:
        return None


def listening_addresses(process: Process) -> list[tuple[str, int]]:
    """Return where a process listens in our network, as far as the kernel will show us."""
    try:
        held = _sockets_of(process)
    except PermissionError:
        return []
    return sorted(address for name, address in _listeners().items() if name in held) if held else []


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
