"""One call and its answer over TCP, each signed with a shared key. They are not encrypted, so they hold no secret."""

from __future__ import annotations

import hmac
import json
import os
import socket
from collections.abc import Callable
from typing import BinaryIO

from .._core.files import Json

CONNECT_TIMEOUT = 5
_LONGEST_LINE = 4 << 20
_NONCE_BYTES = 16


def _signature(key: str, context: bytes, body: bytes) -> bytes:
    return hmac.new(key.encode(), context + b"\n" + body, "sha256").hexdigest().encode()


def _send(connection: socket.socket, key: str, context: bytes, message: Json) -> None:
    body = json.dumps(message).encode()
    connection.sendall(_signature(key, context, body) + b" " + body + b"\n")


def _receive(lines: BinaryIO, key: str, context: bytes) -> Json:
    signature, _, body = lines.readline(_LONGEST_LINE).rstrip(b"\n").partition(b" ")
    if not hmac.compare_digest(signature, _signature(key, context, body)):
        raise ConnectionError("it has another key" if signature else "it hung up, as it does on another key")
    return dict(json.loads(body))


def _greet(connection: socket.socket, lines: BinaryIO) -> tuple[bytes, bytes]:
    """Return our nonce and theirs. Both are signed, so that no message can be played again."""
    ours = os.urandom(_NONCE_BYTES).hex().encode()
    connection.sendall(ours + b"\n")
    return ours, lines.readline(2 * _NONCE_BYTES + 1).rstrip(b"\n")


def call(address: tuple[str, int], source: str, key: str, request: Json, timeout: float) -> Json:
    """Raise OSError if there is no answer that has the key."""
    with (
        socket.create_connection(address, CONNECT_TIMEOUT, (source, 0)) as connection,
        connection.makefile("rb") as lines,
    ):
        # An answer may take minutes, and a host that loses its power says nothing.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in ((socket.TCP_KEEPIDLE, 5), (socket.TCP_KEEPINTVL, 2), (socket.TCP_USER_TIMEOUT, 15_000)):
            connection.setsockopt(socket.IPPROTO_TCP, option, value)
        nonces = b"".join(_greet(connection, lines))
        _send(connection, key, b"call " + nonces, request)
        connection.settimeout(timeout)
        return _receive(lines, key, b"answer " + nonces)


def answer(connection: socket.socket, key: str, work: Callable[[Json], Json]) -> None:
    connection.settimeout(CONNECT_TIMEOUT)
    with connection.makefile("rb") as lines:
        nonces = b"".join(reversed(_greet(connection, lines)))
        _send(connection, key, b"answer " + nonces, work(_receive(lines, key, b"call " + nonces)))
