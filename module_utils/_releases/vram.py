"""Checking that GPU memory is given back after a stop, and taken after a start."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.waiting import wait_until
from .._host.gpus import Gpu, read_gpus
from .release import Footprint

_RELEASE_TIMEOUT = 120
# The driver and a display hold this much of an idle card.
_IDLE_MIB = 1024


def measurable(uuids: Sequence[str]) -> list[Gpu]:
    """Return those of the GPUs that report their memory. Unified memory and MIG slices do not."""
    gpus = read_gpus() if uuids else []
    return [gpu for gpu in gpus if gpu.uuid in uuids and gpu.used_mib is not None]


def _used(gpus: Sequence[Gpu]) -> int:
    return sum(gpu.used_mib or 0 for gpu in gpus)


@dataclass(frozen=True)
class Holding:
    """What a server holds, noted just before it is stopped."""

    uuids: Sequence[str]
    pids: Collection[int]
    before: Sequence[Gpu]
    # One that is starting, or crashing again and again, may hold nothing.
    serving: bool = True

    @classmethod
    def note(cls, uuids: Sequence[str], pids: Collection[int], serving: bool) -> Holding:
        return cls(uuids, pids, measurable(uuids) if pids else [], serving)

    def released(self, now: Sequence[Gpu], previous: Sequence[Gpu]) -> bool:
        if any(user.pid in self.pids for gpu in now for user in gpu.processes):
            return False
        if any(user.pid in self.pids for gpu in self.before for user in gpu.processes):
            return self._unlisted(now) <= self._unlisted(self.before) + _IDLE_MIB
        # In a container no memory can be traced to its owner: wait until the total has fallen and settled.
        idle = all((gpu.used_mib or 0) <= _IDLE_MIB for gpu in now)
        fallen = _used(now) < _used(self.before) - _IDLE_MIB
        return idle or (_used(previous) <= _used(now) and (fallen or not self.serving))

    @staticmethod
    def _unlisted(gpus: Sequence[Gpu]) -> int:
        """The driver frees a dead process's memory some time after it stops listing the process."""
        return _used(gpus) - sum(user.used_mib or 0 for gpu in gpus for user in gpu.processes)

    def wait_until_released(self, timeout: float = _RELEASE_TIMEOUT) -> None:
        readings = [self.before]

        def released() -> bool:
            readings.append(measurable(self.uuids))
            return self.released(readings[-1], readings[-2])

        if self.before and not wait_until(released, timeout, interval=0.25):
            users = [user for gpu in readings[-1] for user in gpu.processes]
            holders = ", ".join(f"{user.name} (pid {user.pid}, {user.used_mib} MiB)" for user in users)
            raise DeployError(
                f"{_used(readings[-1])} MiB of VRAM is still in use {timeout:g} s after the stop, held by "
                f"{holders or 'processes that nvidia-smi does not list'}. End what holds it, and try again."
            )


def used_by_uuid(uuids: Sequence[str]) -> dict[str, int]:
    return {str(gpu.uuid): gpu.used_mib or 0 for gpu in measurable(uuids)}


def check_taken(footprint: Footprint, before: Mapping[str, int], after: Sequence[Gpu]) -> int | None:
    """Return the MiB that the new server took, or None where the GPUs give no figure."""
    if not after:
        return None
    taken = {gpu.index: (gpu.used_mib or 0) - before.get(str(gpu.uuid), 0) for gpu in after}
    least = max(1, footprint.least_mib // len(footprint.gpus))
    for index, mib in taken.items():
        if mib < least:
            raise DeployError(
                f"vLLM took {max(mib, 0)} MiB on GPU {index}, where its share of the weights needs at least "
                f"{least}: it is not running there. Check dflash_gpus, and that this vLLM is a CUDA build."
            )
    return sum(taken.values())
