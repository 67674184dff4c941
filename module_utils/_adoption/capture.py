"""Reading from /proc how a process was started."""

from __future__ import annotations

import os
import resource
import shutil

from .._engines.recognise import is_python
from .._host.impersonation import as_user
from .._host.processes import Process, all_processes, linked_path
from .._records.release import Launch
from .titles import original_argv, original_environment

_LIMITS = {
    "Max open files": "RLIMIT_NOFILE",
    "Max locked memory": "RLIMIT_MEMLOCK",
    "Max stack size": "RLIMIT_STACK",
}


def capture_launch(process: Process) -> Launch:
    argv, env = original_argv(process), original_environment(process)
    cwd = linked_path(os.readlink(process.folder / "cwd"))
    executable = os.readlink(process.folder / "exe")
    return Launch(
        program=as_user(process.account(), lambda: _program(argv[0], env, cwd, executable)),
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
    executable = linked_path(executable)
    activated = f"{env.get('VIRTUAL_ENV') or env.get('CONDA_PREFIX')}/bin"
    if "/" in name:
        named: str | None = os.path.join(cwd, name)
    elif is_python(name) and activated in env.get("PATH", "").split(":")[:1] and not os.path.exists(activated):
        # The search would find the system's Python, which lacks the engine.
        named = os.path.join(activated, name)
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
    name = f"fd/{descriptor}"
    target = process.link(name) or ""
    if target.startswith("pipe:"):
        return _file_behind(target)
    return target if os.path.isfile(process.folder / name) and linked_path(target) == target else None


def _file_behind(pipe: str) -> str | None:
    """Return the file of `| tee FILE`."""
    for reader in all_processes():
        if reader.name == "tee" and reader.link("fd/0") == pipe:
            return next(filter(os.path.isfile, reader.open_files().values()), None)
    return None
