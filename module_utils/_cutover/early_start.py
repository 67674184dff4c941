"""Letting the new server do its imports while the old one serves, where that is seen to do the old one no harm."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from .._core.errors import DeployError
from .._gpus.free_memory import free_ram
from .._gpus.nvidia import read_gpus
from .._host.processes import Process, with_descendants
from .._services.base import Service

# A held vLLM's CPU build takes 0.5 GiB. The rest is an allowance for CUDA's libraries.
_HELD_MIB = 2048
_LEFT_FOR_OLD_MIB = 2048
_POLL_INTERVAL = 0.5


@dataclass(frozen=True)
class EarlyStart:
    """It has either the Python of the new server's vLLM, or what completes "It did not start early because"."""

    python: Sequence[str] = ()
    obstacle: str | None = None

    def attempt(self, incoming: Service, outgoing: Service, timeout: float) -> tuple[Process | None, str | None]:
        """Return the process once it has imported and waits, or else the obstacle."""
        if self.obstacle:
            return None, self.obstacle
        try:
            return _hold(incoming, outgoing, self.python, timeout), None
        except (DeployError, OSError) as error:
            return None, str(error).rstrip(".")


def _hold(incoming: Service, outgoing: Service, python: Sequence[str], timeout: float) -> Process | None:
    if not outgoing.release.endpoint.healthy():
        raise DeployError("the old server does not answer")
    uses_gpus = bool(incoming.release.footprint.gpus)
    _check_ram(_HELD_MIB + _LEFT_FOR_OLD_MIB)
    if uses_gpus and not _hold_vram(outgoing.processes()):
        raise DeployError("nvidia-smi does not list the old server's processes, so it could not show the new one's")
    incoming.instance.progress.post("Starting vLLM early")
    deadline, has_imported = time.monotonic() + timeout, False
    with contextlib.ExitStack() as unless_held:
        unless_held.callback(incoming.end_held)
        held = incoming.start_held(python)
        while not has_imported:
            if time.monotonic() > deadline:
                raise DeployError(f"its imports took more than {timeout:g} s")
            has_imported = held.has_imported(within=_POLL_INTERVAL)
            _check_ram(_LEFT_FOR_OLD_MIB)
            if uses_gpus and _hold_vram(with_descendants(filter(None, [held.process]))):
                raise DeployError("it took GPU memory during its imports. Set dflash_early_start to false")
        unless_held.pop_all()
    return held.process


def _check_ram(needed_mib: int) -> None:
    if (available := free_ram() >> 20) < needed_mib:
        raise DeployError(f"there are {available} MiB of RAM available, and that takes {needed_mib}")


def _hold_vram(processes: set[Process]) -> bool:
    pids = {process.pid for process in processes}
    return any(user.pid in pids for gpu in read_gpus() for user in gpu.processes)
