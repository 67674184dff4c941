"""Becoming a recorded server. Arguments and variables go to execve, so nothing interprets them."""

import contextlib
import json
import os
import resource
import signal
import subprocess
from pathlib import Path
from typing import NoReturn

from .._core.errors import DeployError
from .._core.files import PRIVATE, write_atomically
from .._host.processes import all_processes, kill_tree
from .._records.instance import Instance
from .._records.release import Launch, Release
from .own_container import OwnContainer


def _kill_orphans() -> None:
    """End the workers of a crashed server: supervisord loses them, and they keep the GPUs."""
    supervisord = os.getppid()
    if os.getsid(0) == supervisord:
        spared = (supervisord, os.getpid())
        kill_tree(each for each in all_processes() if each.session == supervisord and each.pid not in spared)


def _enter_as_user(launch: Launch) -> None:
    """`sudo -u` leaves a server in a folder that only root may enter; an NFS home admits only its owner."""
    try:
        os.chdir(launch.cwd)
    except PermissionError:
        launch.account.assume()
        os.chdir(launch.cwd)
    else:
        launch.account.assume()


def _with_every_key(release: Release, file: Path) -> Release:
    """vLLM takes several keys only as an option, and a config file keeps that off its command line."""
    launch, keys = release.launch, release.endpoint.keys
    if release.adopted or len(keys) < 2:
        with contextlib.suppress(OSError):
            file.unlink()
        return release
    # JSON is YAML too.
    write_atomically(file, json.dumps({"api-key": keys}).encode(), PRIVATE)
    if file.stat().st_uid != launch.user.uid:
        os.chown(file, launch.user.uid, -1)
    return release.with_options({"config": str(file)})


def launch_of(instance: Instance, release: Release, role: str = "vllm") -> Launch:
    """Return what is run on the host: the server itself, or the client of its container engine."""
    return OwnContainer.of(instance, release, role).client(release) if release.launch.image else release.launch


def become_server(instance: Instance, release: Release) -> NoReturn:
    if release.runner == "supervisord":
        _kill_orphans()
    become(launch_of(instance, _with_every_key(release, instance.folder / "api-keys.yaml")))


def become(launch: Launch) -> NoReturn:
    _prepare(launch)
    os.execve(launch.program, launch.argv, launch.env)


def spawn(launch: Launch, output: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    """Start it in a session of its own. It has its own command line by the time that this returns."""
    try:
        return subprocess.Popen(
            launch.argv,
            executable=launch.program,
            env=launch.env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: _prepare(launch),
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = error.strerror if isinstance(error, OSError) else f"{launch.cwd} cannot be entered"
        raise DeployError(f"{launch.program} cannot be run as {launch.account.name}: {cause}.") from error


def _prepare(launch: Launch) -> None:
    for name, (soft, hard) in launch.limits.items():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(getattr(resource, name), (soft, hard))
    _enter_as_user(launch)
    os.umask(launch.umask)
    # Opened as the server's user, who could otherwise point root at any file. On failure our own log serves.
    for descriptor, path in ((1, launch.stdout), (2, launch.stderr)):
        if path:
            with contextlib.suppress(OSError):
                os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666), descriptor)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
