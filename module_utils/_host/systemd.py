"""The little that we ask of systemd."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from .._core.waiting import wait_until
from .accounts import Account
from .commands import CommandError, run
from .impersonation import as_user
from .processes import Process, all_processes, kill_tree, with_descendants

UNIT_FOLDER = Path("/etc/systemd/system")
UNIT_PREFIX = "dflash-vllm-"
_SETTLE_TIMEOUT = 120
_LOG_LINES = 5000


def is_running(user: Account | None = None) -> bool:
    """Here and below, `user` chooses that user's own systemd instead of the system's."""
    return os.path.exists(f"/run/user/{user.uid}/systemd/private") if user else Path("/run/systemd/system").is_dir()


def ensure_running(user: Account | None) -> None:
    """Unless a user lingers, their systemd runs only while they are logged in."""
    if user and not is_running(user):
        systemctl("start", f"user@{user.uid}.service")


def unit_folder(user: Account | None) -> Path:
    return Path(user.home or "/", ".config/systemd/user") if user else UNIT_FOLDER


def boot_links(name: str, user: Account | None) -> dict[str, str]:
    """Return what `systemctl enable` made. `disable` would also delete a unit file that is itself a link."""
    folder = unit_folder(user)

    def read() -> dict[str, str]:
        links = [path for kind in ("wants", "requires") for path in folder.glob(f"*.{kind}/*")]
        return {str(link): os.readlink(link) for link in sorted(links) if link.name == name and link.is_symlink()}

    return as_user(user, read)


def systemctl(*arguments: str, timeout: float = 120, user: Account | None = None) -> str:
    if user is None:
        return run(["systemctl", "--no-ask-password", *arguments], timeout=timeout)
    env = {"PATH": os.environ.get("PATH", os.defpath), "XDG_RUNTIME_DIR": f"/run/user/{user.uid}"}
    return run(["systemctl", "--user", *arguments], timeout=timeout, env=env, account=user)


def show(unit: str, name: str, user: Account | None = None) -> str:
    return systemctl("show", "--value", f"--property={name}", "--", unit, user=user).strip()


def quote(word: str | Path) -> str:
    """Write one argument of ExecStart so that systemd passes it on unchanged."""
    text = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\x{ord(match[0]):02x}", os.fspath(word))
    return '"' + text.replace("%", "%%").replace("$", "$$") + '"'


def main_process(unit: str, user: Account | None = None) -> Process | None:
    return Process.find(int(show(unit, "MainPID", user)))


def members(unit: str, user: Account | None = None) -> set[Process]:
    group = show(unit, "ControlGroup", user)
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


def stop(unit: str, grace: float, user: Account | None = None) -> None:
    """Stop a unit by our own deadline, whatever its TimeoutStopSec and KillMode say."""
    if show(unit, "LoadState", user) == "not-found" and not main_process(unit, user):
        return
    tree = members(unit, user)

    def stopped() -> bool:
        return show(unit, "ActiveState", user) in ("inactive", "failed")

    systemctl("stop", "--no-block", "--", unit, user=user)
    wait_until(stopped, grace)
    kill_tree(tree | members(unit, user))
    wait_until(stopped, _SETTLE_TIMEOUT)


def journal(unit: str, since: float, user: Account | None = None) -> str:
    with contextlib.suppress(CommandError):
        run(["journalctl", "--sync"])
    options = ["--output=cat", "--no-pager", "--all", f"--lines={_LOG_LINES}", f"--since=@{since:.6f}"]
    matches = [f"_SYSTEMD_USER_UNIT={unit}", f"_UID={user.uid}"] if user else [f"--unit={unit}"]
    return run(["journalctl", *options, *matches])
