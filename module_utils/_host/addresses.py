"""This host's IPv4 addresses and interfaces, as another host would reach them."""

from __future__ import annotations

import array
import contextlib
import fcntl
import ipaddress
import socket
import struct

_SIOCGIFCONF = 0x8912
# A name, and then a sockaddr_in in a union of 24 bytes.
_INTERFACE = struct.Struct("16s4x4s16x")
_MOST_ADDRESSES = 1024


def interfaces() -> dict[str, str]:
    """Return each interface by its addresses, but for loopback."""
    table = array.array("B", bytes(_INTERFACE.size * _MOST_ADDRESSES))
    with socket.socket() as any_socket:
        answer = fcntl.ioctl(any_socket, _SIOCGIFCONF, struct.pack("iP", len(table), table.buffer_info()[0]))
    rows = _INTERFACE.iter_unpack(table.tobytes()[: struct.unpack("iP", answer)[0]])
    found = {socket.inet_ntoa(address): name.split(b"\0")[0].decode().partition(":")[0] for name, address in rows}
    return {address: name for address, name in found.items() if not ipaddress.ip_address(address).is_loopback}


def resolved(name: str) -> str | None:
    with contextlib.suppress(OSError, UnicodeError):
        return socket.gethostbyname(name)
    return None


def address_towards(name: str) -> str | None:
    """Ask the routing table. Nothing is sent."""
    with contextlib.suppress(OSError, UnicodeError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((name, 9))
        return str(probe.getsockname()[0])
    return None
