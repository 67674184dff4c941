"""Stopping a server: open requests first, then its processes, then its VRAM."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

from .._core.errors import DeployError
from .._core.waiting import wait_until
from .._engines import vllm
from .._gate.vram import Holding
from .._host.processes import Process, kill_tree
from .._records.instance import Instance
from .._records.release import Release
from .._services.base import Service
from .._services.own_container import OwnContainer
from .._services.trial import end_trial, remove_container_of_trial, trial_processes

_TIME_TO_EXIT = 5
_FAILED_SERVER_GRACE = 2


def holding_of(service: Service) -> Holding:
    release, pids = service.release, {process.pid for process in service.processes()}
    return Holding.note(release.footprint.gpus, pids, serving=bool(pids) and release.endpoint.healthy())


def drain(service: Service, timeout: float) -> float:
    """Wait for open requests while the server still serves, and return the grace that is left for SIGTERM.

    SIGTERM makes an ordinary vLLM abort them. SGLang would wait, but a unit sends it to the workers as well.
    """
    release = service.release
    if vllm.SHUTDOWN_TIMEOUT in release.options and not release.adopted:
        return max(timeout, _TIME_TO_EXIT)
    deadline = time.monotonic() + timeout
    wait_until(lambda: not (load := release.endpoint.load()) or not load.open_requests, timeout)
    return max(deadline - time.monotonic(), _TIME_TO_EXIT)


@contextlib.contextmanager
def _awaiting_memory(gpus: Sequence[str], processes: Callable[[], set[Process]]) -> Iterator[None]:
    """Trouble with nvidia-smi must not keep us from starting a server."""
    holding = None
    with contextlib.suppress(DeployError):
        holding = Holding.note(gpus, {each.pid for each in processes()}, False)
    yield
    with contextlib.suppress(DeployError):
        if holding:
            holding.wait_until_released()


def stop_failed_server(service: Service) -> None:
    with _awaiting_memory(service.release.footprint.gpus, service.processes):
        try:
            service.stop(_FAILED_SERVER_GRACE)
        except (DeployError, OSError):
            kill_tree(service.processes())


def stop_abandoned_trial(instance: Instance, gpus: Sequence[str]) -> None:
    """`gpus` are those that the server to be restored needs."""
    with _awaiting_memory(gpus, lambda: trial_processes(instance)), contextlib.suppress(DeployError):
        end_trial(instance)
        remove_container_of_trial(instance)


def remove_abandoned_container(instance: Instance, release: Release) -> None:
    """Its client is gone, and it would keep the name, the port and the GPUs from the next."""
    if release.launch.image:
        container = OwnContainer.of(instance, release)
        with _awaiting_memory(release.footprint.gpus, container.processes):
            container.remove()
