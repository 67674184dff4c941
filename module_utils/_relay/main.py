"""Taking the controller's orders from standard input, and reporting on standard output: a line of JSON each.

When the controller hangs up or goes quiet this process ends, and with it the port, the key and every child.
"""

import contextlib
import fcntl
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from .peer_server import PeerServer
from .pieces import GrowingFile
from .pulling import Peer, PeerFailed

# Either end speaks this often, and takes the other for dead after this much silence.
HEARTBEAT = 2
SILENCE_TIMEOUT = 20
_POLL_INTERVAL = 0.2
# Its input closes when this process dies, even of SIGKILL.
_CLEANUP_SCRIPT = 'trap "" HUP TERM; read -r _; rm -rf -- "$@"; kill -s KILL 0'


class Relay:
    def __init__(self) -> None:
        self._orders: queue.Queue[dict[str, Any]] = queue.Queue()
        self._heard_at = time.monotonic()
        self._output_lock = threading.Lock()
        self._files: dict[str, GrowingFile] = {}

    def run(self) -> None:
        """Nothing that can block is done in this thread, so that it is always free to give up."""
        threads = [threading.Thread(target=work, daemon=True) for work in (self._listen, self._work, self._report)]
        for thread in threads:
            thread.start()
        while all(thread.is_alive() for thread in threads) and time.monotonic() - self._heard_at < SILENCE_TIMEOUT:
            time.sleep(_POLL_INTERVAL)

    def _listen(self) -> None:
        for line in sys.stdin:
            self._heard_at = time.monotonic()
            if order := json.loads(line):
                self._orders.put(order)

    def _lengths(self) -> dict[str, int]:
        return {checksum: file.length for checksum, file in self._files.items()}

    def _say(self, **event: object) -> None:
        with self._output_lock:
            print(json.dumps({"has": self._lengths(), **event}), flush=True)

    def _report(self) -> None:
        told, told_at = self._lengths(), 0.0
        while True:
            if self._lengths() != told or time.monotonic() - told_at > HEARTBEAT:
                told, told_at = self._lengths(), time.monotonic()
                self._say()
            time.sleep(_POLL_INTERVAL)

    def _work(self) -> None:
        job = self._orders.get()
        inbox, landing = Path(job["inbox"]), Path(job["inbox"], "landing")
        files = {checksum: GrowingFile(inbox / checksum, **file) for checksum, file in job["wanted"].items()}
        if files:
            _reserve(inbox)
            # What a power cut left: a folder, or the file of an earlier release.
            subprocess.run(["rm", "-rf", "--", landing], check=True)
        # In memory where possible, so that not even a power cut leaves the key behind.
        scratch = Path(tempfile.mkdtemp(prefix="dflash-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else "/tmp"))
        temporary = [scratch, landing] if files else [scratch]
        self._cleanup = subprocess.Popen(["sh", "-c", _CLEANUP_SCRIPT, "sh", *temporary], stdin=subprocess.PIPE)
        server = PeerServer(scratch, {"inbox": inbox, "blobs": Path(job["blobs"])}, [*files, *job["held"]])
        self._say(server=server.contact_details())
        for file in files.values():
            file.truncate_to_verified()
        server.open_to(self._orders.get()["admit"])
        self._files = files
        self._say(idle=True)
        peers: dict[str, Peer] = {}
        while order := self._orders.get():
            key = order["server"]["key"]
            peers[key] = peers.get(key) or Peer(scratch, order["server"])
            try:
                peers[key].await_connection()
                if checksum := order.get("checksum"):
                    peers[key].follow(order["folder"], files[checksum], landing, order["promised"])
            except PeerFailed as error:
                self._say(idle=True, failure=str(error))
            else:
                self._say(idle=True)


def _reserve(inbox: Path) -> None:
    try:
        fcntl.flock(os.open(inbox, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise OSError("another instance on that machine is receiving files") from None


def main() -> None:
    # The cleanup script ends this group. Under sshd we usually lead one already.
    with contextlib.suppress(PermissionError):
        os.setpgid(0, 0)
    Relay().run()
    # An orderly exit would wait for the thread that reads standard input.
    os._exit(0)
