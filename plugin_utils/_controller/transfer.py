"""Sending files into a host's inbox. Each is named by its checksum, so a partial one can be resumed."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...module_utils._core.errors import DeployError

# --append trusts what has already arrived; the checksum on the host is the judge of that.
_RSYNC = ["rsync", "--copy-links", "--append", "--partial", "--chmod=u+rw,go+r", "--timeout=300"]


def ssh_command(connection: Any) -> list[str]:
    """Return the command that Ansible itself reaches the host with, less any compression."""
    executable = connection.get_option("ssh_executable")
    # No public call gives this, and only it knows every option: keys, agent, jump host, host-key checking.
    words = [word.decode(errors="surrogateescape") for word in connection._build_command(executable, "ssh")]
    options = [word for word in words[words.index(executable) + 1 :] if word != "-C"]
    # A shared connection may be compressing. With a password it is the only way in, being open already.
    has_password = connection.get_option("password") or connection._play_context.password
    own = [] if has_password else ["-o", "ControlPath=none"]
    return [
        executable,
        "-o",
        "Compression=no",
        *own,
        *options,
        connection.get_option("host") or connection.host,
    ]


def rsync(files: Mapping[str, Path], inbox: str, ssh: Sequence[str]) -> None:
    if not shutil.which("rsync"):
        raise DeployError("rsync is not installed on the controller. Install it.")
    with tempfile.TemporaryDirectory(prefix="dflash-") as name:
        scratch = Path(name)
        (scratch / "files").mkdir()
        for checksum, path in files.items():
            (scratch / "files" / checksum).symlink_to(path.absolute())
        # rsync splits its -e and its remote paths by rules of its own, which vary by version: give it neither.
        (scratch / "ssh").write_text(f'shift\ncd {shlex.quote(os.getcwd())}\nexec {shlex.join(ssh)} "$@"\n')
        remote = f"--rsync-path=cd {shlex.quote(inbox)} && rsync"
        done = subprocess.run(
            [*_RSYNC, "--rsh=sh ./ssh", remote, *(f"files/{checksum}" for checksum in files), "host:."],
            cwd=scratch,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    if done.returncode != 0:
        said = "\n".join(done.stderr.strip().splitlines()[-6:])
        raise DeployError(f"rsync failed with status {done.returncode}. Running again resumes the copy.\n{said}")


def copy_locally(files: Mapping[str, Path], inbox: str) -> None:
    for checksum, path in files.items():
        shutil.copyfile(path, Path(inbox, checksum))
        Path(inbox, checksum).chmod(0o644)
