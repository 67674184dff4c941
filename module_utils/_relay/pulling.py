"""Following a file that grows on a peer, with one `rsync --append` after another."""

import contextlib
import shlex
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .peer_server import CIPHER
from .pieces import GrowingFile, WrongPiece

# Unchecked bytes take room twice over, so the landing file is begun afresh at this size.
_MOST_LANDED = 1 << 30
_POLL_INTERVAL = 0.03
# Shorter rounds would spend the processor on starting programs.
_SHORTEST_ROUND = 0.4
_RSYNC = ("rsync", "--append", "--timeout=30")
_SSH_OPTIONS = (
    *("BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", f"Ciphers={CIPHER}"),
    *("StrictHostKeyChecking=yes", "GlobalKnownHostsFile=/dev/null", "CheckHostIP=no"),
    *("ConnectTimeout=8", "ServerAliveInterval=4", "ServerAliveCountMax=3", "LogLevel=ERROR"),
)


class PeerFailed(Exception):
    pass


class Peer:
    """One connection serves every round."""

    def __init__(self, scratch: Path, server: Mapping[str, Any]) -> None:
        alias = f"peer-{len(list(scratch.glob('peer-*.key')))}"
        self._socket, known_hosts = scratch / f"{alias}.socket", scratch / f"{alias}.key"
        known_hosts.write_text(f"{alias} {server['key']}\n")
        options = (
            *_SSH_OPTIONS,
            *(f"HostName={server['address']}", f"Port={server['port']}", f"User={server['user']}"),
            *(f"HostKeyAlias={alias}", f"UserKnownHostsFile={known_hosts}", f"IdentityFile={scratch}/key"),
            f"ControlPath={self._socket}",
        )
        self._ssh = ["ssh", "-F", "/dev/null", *(f"-o{option}" for option in options)]
        self._master = _start([*self._ssh, "-MN", "peer"])

    def await_connection(self) -> None:
        while not self._socket.exists():
            if self._master.poll() is not None:
                raise PeerFailed(_first_error(self._master))
            time.sleep(_POLL_INTERVAL)

    def follow(self, source: str, file: GrowingFile, landing: Path, promised: int) -> None:
        """Copy until the file is whole or the peer has no more, which must be at least what was promised."""
        try:
            while self._follow_for_a_while(source, file, landing):
                pass
            if file.length < promised and landing.stat().st_size < promised:
                raise PeerFailed("its copy is shorter than it said")
        except WrongPiece:
            raise PeerFailed("it sent a piece with the wrong SHA-256 checksum") from None
        finally:
            landing.unlink(missing_ok=True)

    def _follow_for_a_while(self, source: str, file: GrowingFile, landing: Path) -> bool:
        """Return whether there may be more."""
        landing.unlink(missing_ok=True)
        # A hole stands in for what we have, since --append looks only at the length.
        with landing.open("wb") as hole:
            hole.truncate(file.length)
        limit = file.length + _MOST_LANDED
        command = [*_RSYNC, f"--rsh={shlex.join(self._ssh)}", f"peer::{source}", str(landing)]
        while file.length < file.size:
            before, began = landing.stat().st_size, time.monotonic()
            with _start(command) as rsync:
                try:
                    while not _has_ended(rsync):
                        file.extend_from(landing)
                        if file.length >= limit:
                            return True
                    file.extend_from(landing)
                    if rsync.returncode != 0:
                        raise PeerFailed(_first_error(rsync))
                finally:
                    rsync.terminate()
            if file.length == file.size or landing.stat().st_size == before:
                break
            time.sleep(max(0, began + _SHORTEST_ROUND - time.monotonic()))
        return False


def _start(command: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def _has_ended(process: subprocess.Popen[bytes]) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(_POLL_INTERVAL)
    return process.returncode is not None


def _first_error(process: subprocess.Popen[bytes]) -> str:
    said = process.stderr.readline().decode(errors="replace") if process.stderr else ""
    return said.strip().removesuffix(".") or "the connection was lost"
