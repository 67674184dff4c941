"""Processes as /proc shows them."""

from __future__ import annotations

import contextlib
import os
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._core.errors import DeployError
from .._core.waiting import wait_until
from .accounts import Account

_KILL_TIMEOUT = 60
_PF_FORKNOEXEC = 0x40


def _read(pid: int, name: str) -> bytes:
    """A GPU host has thousands of processes, and they are listed often during the outage. pathlib would be slow."""
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.readall()


def _cgroups_of(pid: int) -> dict[str, str]:
    return dict(line.split(":", 2)[1:] for line in os.fsdecode(_read(pid, "cgroup")).splitlines())


def _is_unified() -> bool:
    return os.path.exists("/sys/fs/cgroup/cgroup.controllers")


@dataclass(frozen=True)
class Process:
    """One process. Its start time tells it from a later one that is given the same id."""

    pid: int
    started: int
    parent: int = field(compare=False)
    session: int = field(compare=False)
    name: str = field(compare=False)
    group: int = field(default=0, compare=False)
    # The process group in the foreground of its terminal, or -1 if it has no terminal.
    foreground: int = field(default=-1, compare=False)
    # It is a copy of its parent, such as a subshell, and shows that one's command line.
    forked: bool = field(default=False, compare=False)

    @classmethod
    def find(cls, pid: int) -> Process | None:
        try:
            stat = _read(pid, "stat").decode(errors="replace")
        except OSError:
            return None
        name, _, rest = stat.partition("(")[2].rpartition(") ")
        fields = rest.split()
        # A zombie whose other threads are still exiting holds its port and its GPU memory yet.
        if fields[0] in "ZX" and int(fields[17]) <= 1:
            return None
        parent, group, session, _, foreground, flags = map(int, fields[1:7])
        return cls(pid, int(fields[19]), parent, session, name, group, foreground, bool(flags & _PF_FORKNOEXEC))

    @classmethod
    def known_as(cls, identity: Sequence[int] | None) -> Process | None:
        process = cls.find(identity[0]) if identity else None
        return process if process and process.identity == identity else None

    @property
    def identity(self) -> list[int]:
        """How records name it."""
        return [self.pid, self.started]

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"

    @property
    def folder(self) -> Path:
        return Path(f"/proc/{self.pid}")

    def alive(self) -> bool:
        return Process.find(self.pid) == self

    def signal(self, number: int) -> None:
        if self.alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def argv(self) -> list[str]:
        try:
            return self._strings("cmdline")
        except OSError:
            return []

    def environment(self) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self._strings("environ") if "=" in entry[1:])

    def variable(self, name: str) -> str | None:
        """Return None too where the process is gone, or hidden from us."""
        with contextlib.suppress(OSError):
            return self.environment().get(name)
        return None

    def link(self, name: str) -> str | None:
        """Return where `cwd`, `exe` or `fd/N` leads, or None if it is gone or hidden from us."""
        try:
            return os.readlink(self.folder / name)
        except OSError:
            return None

    def open_files(self) -> dict[int, str]:
        """Return where each descriptor leads, as far as the kernel will show us."""
        try:
            numbers = sorted(map(int, os.listdir(self.folder / "fd")))
        except OSError:
            return {}
        return {number: target for number in numbers if (target := self.link(f"fd/{number}"))}

    def status(self, key: str) -> list[str]:
        lines = (self.folder / "status").read_text(errors="replace").splitlines()
        return next((line.split()[1:] for line in lines if line.startswith(f"{key}:")), [])

    def account(self) -> Account:
        groups = sorted(map(int, self.status("Groups")))
        return Account(int(self.status("Uid")[1]), int(self.status("Gid")[1]), groups)

    def cgroup(self) -> str:
        """Return the control group that systemd goes by, under cgroups v1 or v2."""
        # A container can show both, whichever of them its own systemd uses.
        return _cgroups_of(self.pid).get("" if _is_unified() else "name=systemd", "/")

    def join_our_cgroups(self) -> None:
        theirs = _cgroups_of(self.pid)
        for controllers, path in _cgroups_of(os.getpid()).items():
            if theirs[controllers] != path:
                hierarchy = "" if _is_unified() else controllers.removeprefix("name=") or "unified"
                Path(f"/sys/fs/cgroup/{hierarchy}{path}/cgroup.procs").write_text(str(self.pid))

    def ancestors(self) -> list[Process]:
        parent = Process.find(self.parent)
        return [parent, *parent.ancestors()] if parent else []

    def _strings(self, name: str) -> list[str]:
        data = _read(self.pid, name)
        return [os.fsdecode(part) for part in data.removesuffix(b"\0").split(b"\0")] if data else []


def age(process: Process) -> tuple[int, int]:
    return process.started, process.pid


def linked_path(target: str) -> str:
    """Return the path in a link under /proc, less the mark that the kernel adds once the file is deleted."""
    return target.removesuffix(" (deleted)")


def identity_of(process: Process | None) -> list[int] | None:
    return process.identity if process else None


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def all_processes() -> list[Process]:
    found = (Process.find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process]


def with_descendants(roots: Iterable[Process]) -> set[Process]:
    return _descend(roots, all_processes())


def _descend(roots: Iterable[Process], everything: list[Process]) -> set[Process]:
    roots = set(roots)
    tree = {process for process in everything if process in roots}
    while True:
        pids = {process.pid for process in tree}
        children = {process for process in everything if process.parent in pids} - tree
        if not children:
            return tree
        tree |= children


def _job_ids(*processes: Process) -> set[tuple[str, int]]:
    """Return their process groups and sessions. 0 stands for any that is outside our pid namespace."""
    ids = {("group", each.group) for each in processes} | {("session", each.session) for each in processes}
    return ids - {("group", 0), ("session", 0)}


class _DyingTree:
    """A process can fork and die between two scans, and then its child has no parent to be found by.

    The child is still in its parent's process group or session. So whatever appears in a group or session that has
    held only the tree belongs to the tree.
    """

    def __init__(self, roots: Iterable[Process]) -> None:
        self._known = set(roots)
        self._living: set[Process] = set()
        self._exclusive_ids: set[tuple[str, int]] = set()
        self._shared_ids: set[tuple[str, int]] = set()

    def scan(self) -> None:
        everything = all_processes()
        self._known.update(each for each in everything if self._exclusive_ids & _job_ids(each))
        before, self._living = self._living, _descend(self._known, everything)
        self._known |= self._living
        # A scan can miss both a dying parent and its last child. So an id stays shared, and stays ours for one more.
        self._shared_ids |= _job_ids(*set(everything) - self._living)
        self._exclusive_ids = _job_ids(*before, *self._living) - self._shared_ids

    def kill(self) -> None:
        def gone() -> bool:
            self.scan()
            if self._exclusive_ids and not self._living:
                self.scan()
            for process in self._living:
                process.signal(signal.SIGKILL)
            return not self._living

        if not wait_until(gone, _KILL_TIMEOUT, interval=0.02):
            stuck = ", ".join(map(str, self._living))
            raise DeployError(f"{stuck} outlived SIGKILL by {_KILL_TIMEOUT} s. Look for a GPU fault in dmesg.")


def kill_tree(processes: Iterable[Process]) -> None:
    _DyingTree(processes).kill()


def end_tree(leader: Process, grace: float, others: Iterable[Process] = ()) -> None:
    """Ask the leader to stop, then kill whatever is left of its tree: an orphan would keep the GPUs."""
    tree = _DyingTree([leader, *others])
    tree.scan()
    leader.signal(signal.SIGTERM)

    def leader_gone() -> bool:
        tree.scan()
        return not leader.alive()

    wait_until(leader_gone, grace, interval=0.05)
    tree.kill()
