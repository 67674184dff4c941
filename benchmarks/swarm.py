"""The alternative to a chain of rsyncs: BitTorrent, with Debian's aria2."""

import contextlib
import hashlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.lab import CONTROLLER

PIECE = 256 << 10
PEER_PORT, TRACKER_PORT = 6881, 6969
OPTIONS = [f"--listen-port={PEER_PORT}", "--enable-dht=false", "--seed-ratio=0", "--file-allocation=none", "--quiet"]


def bencoded(value):
    if isinstance(value, dict):
        return b"d%be" % b"".join(bencoded(key.encode()) + bencoded(value[key]) for key in sorted(value))
    return b"i%de" % value if isinstance(value, int) else b"%d:%b" % (len(value), value)


def pack_aria2(folder):
    """Lab hosts have no aria2, so it is shared with its libraries."""
    program = shutil.which("aria2c")
    libraries = re.findall(r"=> (/\S+)", subprocess.check_output(["ldd", program], text=True))
    for path in (program, *(each for each in libraries if "/libc.so" not in each)):
        shutil.copy(path, folder)
    (folder / "on-complete").write_text("#!/bin/sh\ntouch /srv/complete\n")
    (folder / "on-complete").chmod(0o755)


def seconds_to_spread(lab, hosts, file, shared):
    """`shared` is the folder that pack_aria2 filled. A static file that lists every peer serves as the tracker."""
    with file.open("rb") as content:
        pieces = b"".join(hashlib.sha1(piece).digest() for piece in iter(lambda: content.read(PIECE), b""))
    info = {"name": file.name.encode(), "length": file.stat().st_size, "piece length": PIECE, "pieces": pieces}
    torrent = shared / "file.torrent"
    torrent.write_bytes(bencoded({"announce": f"http://{CONTROLLER}:{TRACKER_PORT}/peers".encode(), "info": info}))
    peers = b"".join(socket.inet_aton(each) + PEER_PORT.to_bytes(2) for each in (CONTROLLER, *map(lab.address, hosts)))
    (shared / "peers").write_bytes(bencoded({"interval": 2, "peers": peers}))
    tracker = [sys.executable, "-m", "http.server", "-b", CONTROLLER, "-d", shared, str(TRACKER_PORT)]
    seed = ["aria2c", *OPTIONS, "--bt-seed-unverified", f"--dir={file.parent}", torrent]
    leech = f"{shared}/aria2c {' '.join(OPTIONS)} --dir=/srv --on-bt-download-complete={shared}/on-complete {torrent}"
    marks = [lab.root(host) / "srv/complete" for host in hosts]
    with contextlib.ExitStack() as stack:
        for argv in (tracker, seed):
            stack.enter_context(lab.running(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        time.sleep(2)
        began = time.monotonic()
        for host in hosts:
            command = ["ssh", "-F", lab.ssh_config, host, f"LD_LIBRARY_PATH={shared} exec {leech}"]
            stack.enter_context(lab.running(command))
        assert wait_until(lambda: all(map(os.path.exists, marks)), 600)
        return time.monotonic() - began
