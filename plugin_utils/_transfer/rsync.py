"""Sending files into a host's inbox. Each is named by its checksum, so a partial one can be resumed."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...module_utils._core.errors import DeployError
from .._controller import ansible_internals

# --append trusts what has already arrived; the checksum on the host is the judge of that.
_RSYNC = ["rsync", "--copy-links", "--append", "--partial", "--chmod=u+rw,go+r", "--timeout=300", "--progress"]
# The host must flush a file before it admits it, which takes no time if the disk has kept up with the copy.
_FLUSHING_RSYNC = 'while sleep 1 && kill -0 $$; do sync -d ./*; done </dev/null >/dev/null 2>&1 & exec rsync "$@"'
_WORTH_FLUSHING = 128 << 20


def _with_fast_cipher(ssh: Sequence[str]) -> list[str]:
    """Move AES-GCM to the front of the ciphers that the operator's settings allow. ssh's first choice is slower."""
    shown = subprocess.run([ssh[0], "-G", *ssh[1:]], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    allowed = re.search(r"^ciphers (\S+)$", shown.stdout, re.MULTILINE)
    if not allowed:
        return list(ssh)
    ciphers = sorted(allowed[1].split(","), key=lambda cipher: "-gcm" not in cipher)
    return [ssh[0], "-o", f"Ciphers={','.join(ciphers)}", *ssh[1:]]


class Rsync:
    """A copy that runs in the background."""

    def __init__(self, files: Mapping[str, Path], inbox: str, ssh: Sequence[str]) -> None:
        if not shutil.which("rsync"):
            raise DeployError("rsync is not installed on the controller. Install it.")
        self._scratch = scratch = Path(tempfile.mkdtemp(dir=ansible_internals.run_folder()))
        (scratch / "files").mkdir()
        for checksum, path in files.items():
            (scratch / "files" / checksum).symlink_to(path.absolute())
        # rsync splits its -e and its remote paths by rules of its own, which vary by version: give it neither.
        command = shlex.join(_with_fast_cipher(ssh))
        (scratch / "ssh").write_text(f'shift\ncd {shlex.quote(os.getcwd())}\nexec {command} "$@"\n')
        self.total = sum(path.stat().st_size for path in files.values())
        is_large = self.total >= _WORTH_FLUSHING
        receiver = shlex.join(["sh", "-c", _FLUSHING_RSYNC, "rsync"]) if is_large else "rsync"
        remote = f"--rsync-path=cd {shlex.quote(inbox)} && {receiver}"
        with (scratch / "errors").open("wb") as errors, (scratch / "progress").open("wb") as progress:
            self._process = subprocess.Popen(
                [*_RSYNC, "--rsh=sh ./ssh", remote, *(f"files/{checksum}" for checksum in files), "host:."],
                cwd=scratch,
                stdin=subprocess.DEVNULL,
                stdout=progress,
                stderr=errors,
            )

    def sent(self) -> int:
        """rsync names each file on a line, and then rewrites the next line with how much of it has gone."""
        lines = (self._scratch / "progress").read_bytes().split(b"\n")
        figures = (re.findall(rb"([\d.,]+) +\d+% ", line) for line in lines)
        return sum(int(re.sub(rb"\D", b"", each[-1])) for each in figures if each)

    def has_finished(self, within: float = 0) -> bool:
        """Raise if the copy has failed."""
        try:
            status = self._process.wait(within)
        except subprocess.TimeoutExpired:
            return False
        if status != 0:
            said = "\n".join((self._scratch / "errors").read_text(errors="replace").strip().splitlines()[-6:])
            raise DeployError(f"rsync failed with status {status}. Running again resumes the copy.\n{said}")
        return True

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()


def copy_locally(files: Mapping[str, Path], inbox: str) -> None:
    for checksum, path in files.items():
        shutil.copyfile(path, Path(inbox, checksum))
        Path(inbox, checksum).chmod(0o644)
