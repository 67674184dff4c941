"""Following a file that grows on a peer, with one `rsync --append` after another.

A link that is full never makes up for a pause, and each host in a chain adds its delay to the next. So each round's
rsync connects during the round before, and begins as soon as that one's last byte is here.
"""

import contextlib
import select
import shlex
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .peer_server import CIPHER
from .pieces import GrowingFile, WrongPiece

# Unchecked bytes take room twice over, so a round is cut short at this size.
_MOST_LANDED = 1 << 30
_POLL_INTERVAL = 0.04
# A host lags one round behind its peer. Shorter rounds would spend the processor on starting programs.
_SHORTEST_ROUND = 0.3
_STALL_TIMEOUT = 30
# With %b, rsync prints the line after the transfer and not before it.
_RSYNC = ("rsync", "--append", "--files-from=-", "--out-format=received %b")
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
        self._master = subprocess.Popen(
            [*self._ssh, "-MN", "peer"], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )

    def await_connection(self) -> None:
        while not self._socket.exists():
            if self._master.poll() is not None:
                raise PeerFailed(_first_error(self._master))
            time.sleep(_POLL_INTERVAL)

    def follow(self, folder: str, file: GrowingFile, landing: Path, promised: int) -> None:
        """Copy until the file is whole or the peer has no more, which must be at least what was promised."""
        command = [*_RSYNC, f"--rsh={shlex.join(self._ssh)}", f"peer::{folder}/", str(landing)]
        landed = landing / file.path.name
        landing.mkdir(exist_ok=True)
        landed.write_bytes(b"")
        # The round before may still be hanging up, and the next is connecting.
        rounds = [_Round(command)]
        try:
            while file.length < file.size:
                began, before = time.monotonic(), _keep_only_unchecked(landed, file.length)
                rounds[-1].begin(landed.name)
                rounds.append(_Round(command))
                if len(rounds) > 3:
                    rounds.pop(0).stop()
                rounds[-2].receive(file, landed)
                if file.length == file.size or landed.stat().st_size == before:
                    break
                time.sleep(max(0, began + _SHORTEST_ROUND - time.monotonic()))
            if file.length < promised and landed.stat().st_size < promised:
                raise PeerFailed("its copy is shorter than it said")
        except WrongPiece:
            raise PeerFailed("it sent a piece with the wrong SHA-256 checksum") from None
        finally:
            for each in rounds:
                each.stop()
            landed.unlink(missing_ok=True)


def _keep_only_unchecked(landed: Path, checked: int) -> int:
    """Return the file's length. A hole stands in for the checked bytes, since --append looks only at the length."""
    with landed.open("rb") as old:
        landed.unlink()
        old.seek(checked)
        with landed.open("wb") as new:
            new.seek(checked)
            new.write(old.read())
            return new.truncate()


class _Round:
    """An rsync that connects at once, and then waits for the file's name."""

    def __init__(self, command: list[str]) -> None:
        pipe = subprocess.PIPE
        self._rsync = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0)

    def begin(self, name: str) -> None:
        assert self._rsync.stdin
        with contextlib.suppress(BrokenPipeError), self._rsync.stdin as names:
            names.write(f"{name}\n".encode())

    def receive(self, file: GrowingFile, landed: Path) -> None:
        """Extend the file until this round has brought all that it will."""
        limit, length, grew_at = file.length + _MOST_LANDED, 0, time.monotonic()
        while True:
            has_ended = self._has_ended()
            file.extend_from(landed)
            if self._rsync.returncode:
                raise PeerFailed(_first_error(self._rsync))
            if has_ended:
                return
            if file.length >= limit:
                self.stop()
                return
            if (now := landed.stat().st_size) > length:
                length, grew_at = now, time.monotonic()
            elif time.monotonic() - grew_at > _STALL_TIMEOUT:
                raise PeerFailed(f"it sent nothing for {_STALL_TIMEOUT} s")

    def _has_ended(self) -> bool:
        assert self._rsync.stdout
        if not select.select([self._rsync.stdout], [], [], _POLL_INTERVAL)[0]:
            return False
        if line := self._rsync.stdout.readline():
            return line.startswith(b"received ")
        self._rsync.wait()
        return True

    def stop(self) -> None:
        self._rsync.terminate()
        # rsync takes 0.4 s to go, for which the link must not wait.
        threading.Thread(target=self._rsync.__exit__, args=(None, None, None), daemon=True).start()


def _first_error(process: subprocess.Popen[bytes]) -> str:
    said = process.stderr.readline().decode(errors="replace") if process.stderr else ""
    return said.strip().removesuffix(".") or "the connection was lost"
