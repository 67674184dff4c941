"""Offering files to peers: an sshd of our own that runs nothing but a read-only rsync.

The host's own sshd and its authorized_keys play no part.
"""

import os
import pwd
import shutil
import socket
import subprocess
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

# The fastest where the processor has AES instructions, as a GPU host's does.
CIPHER = "aes128-gcm@openssh.com"
_MOST_CALLERS = 32

_SSHD_CONFIG = """
HostKey {scratch}/key
AuthorizedKeysFile {scratch}/admitted
AuthenticationMethods publickey
AllowUsers {user}
PermitRootLogin yes
ForceCommand exec {rsync} --server --daemon --config={scratch}/rsyncd.conf .
DisableForwarding yes
PermitTTY no
PermitUserRC no
Ciphers {cipher}
LoginGraceTime 20
# It would refuse any key below /tmp. The folder's own mode is 0700.
StrictModes no
# Without PAM, an sshd run by root turns away an account whose password is locked. Only root can use PAM.
UsePAM {pam}
"""
_RSYNCD_CONFIG = """
read only = yes
use chroot = no
list = no
reverse lookup = no
log file = /dev/null
"""


class PeerServer:
    """The port belongs to this process, and closes with it however it ends."""

    def __init__(self, scratch: Path, folders: Mapping[str, Path], checksums: Iterable[str]) -> None:
        self._scratch = scratch
        self._user = pwd.getpwuid(os.geteuid()).pw_name
        self._sshd = _program("sshd")
        subprocess.run([_program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", scratch / "key"], check=True)
        is_root = os.geteuid() == 0
        (scratch / "sshd_config").write_text(
            _SSHD_CONFIG.format(
                scratch=scratch, user=self._user, rsync=_program("rsync"), cipher=CIPHER, pam="yes" if is_root else "no"
            )
        )
        offered = " ".join(f"/{checksum}" for checksum in checksums)
        lines = [_RSYNCD_CONFIG, *(["uid = 0", "gid = 0"] if is_root else [])]
        for name, folder in folders.items():
            # A link spares us rsync's rules for quoting a path.
            (scratch / name).symlink_to(folder)
            lines += [f"[{name}]", f"path = {scratch / name}", f"include = {offered}", "exclude = *"]
        (scratch / "rsyncd.conf").write_text("\n".join([*lines, ""]))
        # Only the address at which the controller came in.
        address = os.environ["SSH_CONNECTION"].split()[2]
        self._listener = socket.create_server(
            (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
        )

    def contact_details(self) -> dict[str, Any]:
        """The one key proves this host to those that call it, and to those that it calls."""
        address, port = self._listener.getsockname()[:2]
        key = " ".join((self._scratch / "key.pub").read_text().split()[:2])
        return {"address": address, "port": port, "user": self._user, "key": key}

    def open_to(self, keys: Iterable[str]) -> None:
        (self._scratch / "admitted").write_text("".join(f"restrict {key}\n" for key in keys))
        threading.Thread(target=self._answer, daemon=True).start()

    def _answer(self) -> None:
        command = [self._sshd, "-i", "-f", str(self._scratch / "sshd_config")]
        servers: list[subprocess.Popen[bytes]] = []
        while True:
            with self._listener.accept()[0] as caller:
                servers = [server for server in servers if server.poll() is None]
                if len(servers) < _MOST_CALLERS:
                    caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    line = caller.fileno()
                    servers.append(subprocess.Popen(command, stdin=line, stdout=line, stderr=subprocess.DEVNULL))


def _program(name: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin:/sbin")
    if path is None:
        raise FileNotFoundError(f"{name} is not installed")
    return path
