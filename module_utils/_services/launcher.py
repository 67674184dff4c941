"""Becoming a recorded server. Arguments and variables go to execve, so nothing interprets them."""

import contextlib
import json
import os
import resource
import signal
import subprocess
from typing import NoReturn

from .._core.errors import DeployError
from .._core.files import PRIVATE, write_atomically
from .._records.instance import Instance
from .._records.release import Launch, Release


def _enter_as_user(launch: Launch) -> None:
    """`sudo -u` leaves a server in a folder that only root may enter; an NFS home admits only its owner."""
    try:
        os.chdir(launch.cwd)
    except PermissionError:
        launch.account.assume()
        os.chdir(launch.cwd)
    else:
        launch.account.assume()


def with_key_file(instance: Instance, release: Release) -> Release:
    """vLLM takes several keys only as an option, and a config file keeps that off its command line."""
    launch, keys, file = release.launch, release.endpoint.keys, instance.folder / "api-keys.yaml"
    if release.adopted or len(keys) < 2:
        with contextlib.suppress(OSError):
            file.unlink()
        return release
    # JSON is YAML too.
    write_atomically(file, json.dumps({"api-key": keys}).encode(), PRIVATE)
    if file.stat().st_uid != launch.user.uid:
        os.chown(file, launch.user.uid, -1)
    return release.with_options({"config": str(file)})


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
