"""Passing a launch to a process that tmux or screen has started, with no file or argument that others could read."""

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

_TIMEOUT = 20
_CREDENTIALS = struct.Struct("iII")


def _peer(connection: socket.socket) -> tuple[int, int]:
    pid, uid, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return pid, uid


def hand_over(launch: Launch, start_receiver: Callable[[str], None]) -> int:
    """Return the receiver's process id once it has become the launch. Raise OSError or DeployError if none has."""
    address = f"dflash-{os.urandom(16).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{address}")
        listener.listen(1)
        listener.settimeout(_TIMEOUT)
        start_receiver(address)
        connection = listener.accept()[0]
    with connection:
        pid, uid = _peer(connection)
        if uid not in (0, launch.account.uid):
            raise DeployError("Another user asked for the server's environment.")
        connection.settimeout(_TIMEOUT)
        connection.sendall(json.dumps(asdict(launch)).encode())
        connection.shutdown(socket.SHUT_WR)
        # execve closes the other end.
        if problem := connection.recv(4096):
            raise DeployError(problem.decode(errors="replace"))
    return pid


def receive(address: str) -> NoReturn:
    with socket.socket(socket.AF_UNIX) as connection:
        if connection.connect_ex(f"\0{address}") or _peer(connection)[1] not in (0, os.geteuid()):
            sys.exit("dflash-deploy: error: no server is being restored. Run rollback.yml.")
        launch = from_json(Launch, json.load(connection.makefile("rb")))
        try:
            become(launch)
        except OSError as error:
            connection.sendall(str(error).encode())
            sys.exit(1)
