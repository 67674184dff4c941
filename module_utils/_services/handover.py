"""Passing a launch to a process that another program has started, with no file or argument that others could read."""

from __future__ import annotations

import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from dataclasses import asdict
from typing import NoReturn

from .._core.errors import DeployError
from .._core.serial import from_json
from .._records.release import Launch
from .launcher import become

TIMEOUT = 20
_CREDENTIALS = struct.Struct("iII")


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Return the process id and the user id at the other end."""
    pid, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return pid, uid


def listening(address: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(f"\0{address}")
    listener.listen(1)
    listener.settimeout(TIMEOUT)
    return listener


def hand_over(launch: Launch, start_receiver: Callable[[str], None], stdin: int | None = None) -> int:
    """Return the receiver's process id once it has become the launch. Raise OSError or DeployError if none has."""
    address = f"dflash-{os.urandom(16).hex()}"
    with listening(address) as listener:
        start_receiver(address)
        connection = listener.accept()[0]
    with connection:
        pid, uid = peer_of(connection)
        if uid not in (0, launch.account.uid):
            raise DeployError("Another user asked for the server's environment.")
        connection.settimeout(TIMEOUT)
        # JSON may begin with a space, and a descriptor needs a byte to travel with.
        socket.send_fds(connection, [b" "], [] if stdin is None else [stdin])
        connection.sendall(json.dumps(asdict(launch)).encode())
        connection.shutdown(socket.SHUT_WR)
        # execve closes the other end.
        if problem := connection.recv(4096):
            raise DeployError(problem.decode(errors="replace"))
    return pid


def receive(address: str, detach: bool) -> NoReturn:
    if detach:
        if os.fork():
            os._exit(0)
        os.setsid()
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(f"\0{address}") or peer_of(connection)[1] not in (0, os.geteuid()):
            sys.exit("dflash-deploy: error: no server is being restored. Run rollback.yml.")
        first, descriptors, _, _ = socket.recv_fds(connection, 1, 1)
        for stdin in descriptors:
            os.dup2(stdin, 0)
            os.close(stdin)
        launch = from_json(Launch, json.loads(first + connection.makefile("rb").read()))
        try:
            become(launch)
        except OSError as error:
            connection.sendall(str(error).encode())
            sys.exit(1)
