"""Progress for the command line, which follows a file that it names. Ansible has no events within a task."""

import contextlib
import json
import os
import shlex
import subprocess
import threading
from collections.abc import Iterator, Sequence

from ...module_utils._core.layout import HOME_ROOT, SYSTEM_ROOT
from ...module_utils._core.settings import Settings
from ...module_utils._records.progress import FILE_NAME

VARIABLE = "DFLASH_PROGRESS_FILE"


def is_wanted() -> bool:
    return VARIABLE in os.environ


def tell(host: str, **event: object) -> None:
    if is_wanted():
        with contextlib.suppress(OSError), open(os.environ[VARIABLE], "ab", buffering=0) as file:
            file.write(json.dumps({"host": host, **event}).encode() + b"\n")


@contextlib.contextmanager
def following(host: str, shell: Sequence[str], settings: Settings) -> Iterator[None]:
    """`shell` runs one command on the host, which ends when its input closes."""
    roots = [settings.root] if settings.root else [str(SYSTEM_ROOT), f"~/{HOME_ROOT}"]
    files = (f"{root}/instances/{settings.instance}/{FILE_NAME}" for root in roots)
    words = " ".join(f"~/{shlex.quote(file[2:])}" if file.startswith("~/") else shlex.quote(file) for file in files)
    command = shlex.join(["sh", "-c", f"tail -qn0 -s0.3 -F {words} & read -r _; kill $!"])
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    follower = subprocess.Popen([*shell, command], stdin=pipe, stdout=pipe, stderr=nowhere)
    assert follower.stdin

    def relay() -> None:
        for line in follower.stdout or ():
            with contextlib.suppress(ValueError, TypeError, KeyError):
                posted = json.loads(line)
                tell(host, step=posted["step"], done=posted["done"], total=posted["total"])

    threading.Thread(target=relay, daemon=True).start()
    try:
        yield
    finally:
        follower.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            follower.wait(2)
        follower.kill()
