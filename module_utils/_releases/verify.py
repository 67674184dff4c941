"""The checks that a server must pass before it counts as current."""

from __future__ import annotations

from collections.abc import Mapping

from .._core.errors import DeployError
from .._core.waiting import wait_until
from .._engines import vllm
from .._engines.client import Endpoint, RequestError
from .._host.processes import Process
from .._services.base import Service
from .acceptance import measure_acceptance
from .state import Gate, Measured
from .vram import check_taken, measurable


def await_health(service: Service, main: Process | None, timeout: float) -> None:
    """Wait long for a server that is loading, and not at all for one that has exited."""
    endpoint = service.release.endpoint

    def healthy() -> bool:
        if main is None or not main.alive():
            raise DeployError("It exited before it was healthy.")
        return endpoint.healthy()

    if not wait_until(healthy, timeout):
        raise DeployError(f"It was not healthy after {timeout:g} s. If it needs longer, raise dflash_start_timeout.")
    if service.holds_port() is False:
        raise DeployError(f"Another process answers on {endpoint}. Stop whatever starts that one again.")


def check_generates(endpoint: Endpoint) -> None:
    try:
        endpoint.chat("Say hello.", max_tokens=4)
    except RequestError as error:
        # A base model has no chat template.
        if error.status not in (400, 404):
            raise
        endpoint.complete("Hello", max_tokens=4)


def verify(
    service: Service, main: Process | None, gate: Gate | None, idle_mib: Mapping[str, int] | None = None
) -> Measured:
    """Hold a healthy server to the gate. An adopted one has no gate, and need only generate."""
    release = service.release
    acceptance = None
    if gate is None:
        check_generates(release.endpoint)
    else:
        per_request = f"--{vllm.PER_REQUEST_METRICS}" in release.launch.argv
        acceptance = measure_acceptance(release.endpoint, gate.prompts, gate.max_tokens, per_request)
    if main is None or not main.alive():
        raise DeployError("It was healthy, and then died while answering.")
    if gate is None or acceptance is None:
        return Measured()
    if acceptance < gate.min_acceptance:
        raise DeployError(
            f"It is healthy, but its acceptance length is {acceptance:.2f}, below dflash_min_acceptance "
            f"({gate.min_acceptance:g}). Either the drafter was made for another target, or a guessed field "
            "of its config is wrong: set that in dflash_drafter_config."
        )
    if idle_mib is None:
        return Measured(acceptance)
    return Measured(acceptance, check_taken(release.footprint, idle_mib, measurable(release.footprint.gpus)))
