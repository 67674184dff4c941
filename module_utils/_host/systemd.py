"""The little that we ask of systemd."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from .._core.waiting import wait_until
from .commands import CommandError, run
from .processes import Process, all_processes, kill_tree, with_descendants

UNIT_FOLDER = Path("/etc/systemd/system")
_SETTLE_TIMEOUT = 120
_LOG_LINES = 5000


def is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def systemctl(*arguments: str, timeout: float = 120) -> str:
    return run(["systemctl", "--no-ask-password", *arguments], timeout=timeout)


def show(unit: str, name: str) -> str:
    return systemctl("show", "--value", f"--property={name}", "--", unit).strip()


def quote(word: str | Path) -> str:
    """Write one argument of ExecStart so that systemd passes it on unchanged."""
    text = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\x{ord(match[0]):02x}", os.fspath(word))
    return '"' + text.replace("%", "%%").replace("$", "$$") + '"'


def main_process(unit: str) -> Process | None:
    return Process.find(int(show(unit, "MainPID")))


def members(unit: str) -> set[Process]:
    group = show(unit, "ControlGroup")
    found = set()
    for process in all_processes() if group else []:
        with contextlib.suppress(OSError):
            if f"{process.cgroup()}/".startswith(f"{group}/"):
                found.add(process)
    return with_descendants(found)


def start(unit: str, timeout: float) -> Process | None:
    # A unit that has hit its start limit refuses to start until this is done.
    with contextlib.suppress(CommandError):
        systemctl("reset-failed", "--", unit)
    systemctl("start", "--", unit, timeout=timeout)
    return main_process(unit)


def stop(unit: str, grace: float) -> None:
    """Stop a unit by our own deadline, whatever its TimeoutStopSec and KillMode say."""
    if show(unit, "LoadState") == "not-found" and not main_process(unit):
        return
    tree = members(unit)

    def stopped() -> bool:
        return show(unit, "ActiveState") in ("inactive", "failed")

    systemctl("stop", "--no-block", "--", unit)
    wait_until(stopped, grace)
    kill_tree(tree | members(unit))
    wait_until(stopped, _SETTLE_TIMEOUT)


def journal(unit: str, since: float) -> str:
    with contextlib.suppress(CommandError):
        run(["journalctl", "--sync"])
    options = ["--output=cat", "--no-pager", "--all", f"--lines={_LOG_LINES}", f"--since=@{since:.6f}"]
    return run(["journalctl", *options, f"--unit={unit}"])
