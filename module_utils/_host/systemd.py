"""The little that we ask of systemd."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import DeployError
from .._core.waiting import wait_until
from .accounts import Account
from .commands import CommandError, run
from .impersonation import as_user
from .processes import Process, all_processes, kill_tree, with_descendants

UNIT_FOLDER = Path("/etc/systemd/system")
UNIT_PREFIX = "dflash-vllm-"
SETTLE_TIMEOUT = 120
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


def override_folder(user: Account | None) -> Path:
    """What is here outranks unit_folder until the next boot, and can be written when no disk can."""
    return Path(f"/run/user/{user.uid}/systemd/user.control" if user else "/run/systemd/system.control")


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


def quote(word: str | Path) -> str:
    """Write one argument of ExecStart so that systemd passes it on unchanged."""
    text = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\x{ord(match[0]):02x}", os.fspath(word))
    return '"' + text.replace("%", "%%").replace("$", "$$") + '"'


@dataclass(frozen=True)
class SystemdUnit:
    """A service, and the user whose own systemd has it, if it is not the system's."""

    name: str
    user: Account | None = None

    def __str__(self) -> str:
        return f"{self.name} of the user {self.user.name}" if self.user else self.name

    def systemctl(self, *arguments: str, timeout: float = 120) -> str:
        """Run a command on this unit."""
        return systemctl(*arguments, "--", self.name, timeout=timeout, user=self.user)

    def show(self, name: str) -> str:
        return self.systemctl("show", "--value", f"--property={name}").strip()

    def is_stopped(self) -> bool:
        return self.show("ActiveState") in ("inactive", "failed")

    def main_process(self) -> Process | None:
        return Process.find(int(self.show("MainPID")))

    def members(self) -> set[Process]:
        group = self.show("ControlGroup")
        found = set()
        for process in all_processes() if group else []:
            with contextlib.suppress(OSError):
                if f"{process.cgroup()}/".startswith(f"{group}/"):
                    found.add(process)
        return with_descendants(found)

    def start(self, *options: str, timeout: float = 120) -> None:
        # A unit that has hit its start limit refuses to start until this is done.
        with contextlib.suppress(CommandError):
            self.systemctl("reset-failed")
        self.systemctl("start", *options, timeout=timeout)

    def run(self, command: Sequence[str], *properties: str) -> None:
        """Start it as a transient unit, which leaves nothing behind."""
        options = ["--quiet", "--collect", f"--unit={self.name}", *(f"--property={each}" for each in properties)]
        run(["systemd-run", *options, "--", command[0], *(word.replace("$", "$$") for word in command[1:])])

    def hand_to(self, process: Process) -> None:
        """For the main process of a unit with NotifyAccess: make another process the main one."""
        for each in with_descendants([process]):
            each.join_our_cgroups()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.sendto(f"MAINPID={process.pid}".encode(), re.sub("^@", "\0", os.environ.get("NOTIFY_SOCKET", "")))
        if self.main_process() != process:
            raise DeployError(f"systemd did not make {process} the main process of {self}.")

    def stop(self, grace: float) -> None:
        """Stop it by our own deadline, whatever its TimeoutStopSec and KillMode say."""
        if self.show("LoadState") == "not-found" and not self.main_process():
            return
        tree = self.members()
        self.systemctl("stop", "--no-block")
        wait_until(self.is_stopped, grace)
        kill_tree(tree | self.members())
        wait_until(self.is_stopped, SETTLE_TIMEOUT)

    def journal(self, since: float) -> str:
        with contextlib.suppress(CommandError):
            run(["journalctl", "--sync"])
        options = ["--output=cat", "--no-pager", "--all", f"--lines={_LOG_LINES}", f"--since=@{since:.6f}"]
        matches = [f"_SYSTEMD_USER_UNIT={self.name}", f"_UID={self.user.uid}"] if self.user else [f"--unit={self.name}"]
        return run(["journalctl", *options, *matches])
