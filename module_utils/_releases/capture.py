"""Reading from /proc how a process was started."""

from __future__ import annotations

import contextlib
import os
import resource
import shutil
from pathlib import Path

from .._host.processes import Process
from .release import Launch

_LIMITS = {
    "Max open files": "RLIMIT_NOFILE",
    "Max locked memory": "RLIMIT_MEMLOCK",
    "Max stack size": "RLIMIT_STACK",
}


def capture_launch(process: Process) -> Launch:
    argv, env = process.argv(), process.environment()
    cwd = os.readlink(process.folder / "cwd")
    return Launch(
        program=_program(argv[0], env, cwd, os.readlink(process.folder / "exe")),
        argv=argv,
        env=env,
        cwd=cwd,
        account=process.account(),
        umask=int(next(iter(process.status("Umask")), "022"), 8),
        limits=_limits_of(process),
        stdout=_output_file(process, 1),
        stderr=_output_file(process, 2),
    )


def _program(name: str, env: dict[str, str], cwd: str, executable: str) -> str:
    """Find the program by the name it was given: a virtual environment's Python is a link, and must stay one."""
    executable = executable.removesuffix(" (deleted)")
    if "/" in name:
        named: str | None = os.path.join(cwd, name)
    else:
        path = os.pathsep.join(os.path.join(cwd, folder) for folder in env.get("PATH", os.defpath).split(":"))
        named = shutil.which(name, path=path)
    return named if named and (not os.path.exists(named) or os.path.realpath(named) == executable) else executable


def _limits_of(process: Process) -> dict[str, list[int]]:
    limits = {}
    for line in (process.folder / "limits").read_text().splitlines():
        for label, name in _LIMITS.items():
            if line.startswith(label):
                figures = line.removeprefix(label).split()[:2]
                limits[name] = [int(each) if each.isdigit() else resource.RLIM_INFINITY for each in figures]
    return limits


def _output_file(process: Process, descriptor: int) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        target = os.readlink(process.folder / f"fd/{descriptor}")
        if target.startswith("/") and Path(target).is_file():
            return target
    return None
