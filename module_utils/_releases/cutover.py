"""Making another release current, or leaving the current one serving.

All of this runs on the host in one go, so the outage never waits for the controller or for another host.
"""

from __future__ import annotations

import contextlib
import time
from dataclasses import asdict, dataclass, replace

from .._core.errors import DeployError
from .._core.files import PRIVATE, write_atomically
from .._core.secrets import redact
from .._core.signals import interruptible, undisturbed
from .._engines.logs import relevant_lines
from .._services.base import Service
from .._services.choose import service_for
from .instance import Instance
from .release import Release
from .state import Pending, State
from .verify import Gate, Measured, await_health, verify
from .vram import Holding, measurable

_FAILED_SERVER_GRACE = 2


@dataclass(frozen=True)
class Outcome:
    outage_seconds: float | None
    measured: Measured


class CutoverError(DeployError):
    """The cutover failed; `serving` is what answers now."""

    def __init__(self, message: str, serving: Release | None, outage_seconds: float | None) -> None:
        super().__init__(message)
        self.serving = serving
        self.outage_seconds = outage_seconds


def cut_over(instance: Instance, new: Release | None, gate: Gate | None, then: State, start_timeout: int) -> Outcome:
    """Replace the current release, and save `then` once the new one has passed. Call with the lock held."""
    old = instance.current()
    incoming = service_for(instance, new) if new else None
    if incoming:
        incoming.check_startable()
    holding = _holding(service_for(instance, old)) if old else None
    instance.save_state(replace(instance.state(), pending=Pending(new.id if new else None, start_timeout)))
    began = time.monotonic()
    outage, measured = None, Measured()
    with undisturbed():
        try:
            with interruptible():
                if old and holding:
                    service_for(instance, old).stop()
                    holding.wait_until_released()
                if incoming:
                    idle_gpus = measurable(incoming.release.footprint.gpus) if gate else []
                    main = incoming.start(start_timeout)
                    await_health(incoming, main, start_timeout)
                    outage = time.monotonic() - began if old else None
                    measured = verify(incoming, main, gate, idle_gpus)
            if new and gate:
                passed = {"gate": asdict(gate), "measured": asdict(measured)}
                then = replace(then, passed={**then.passed, new.id: passed})
            instance.save_state(then)
        except Exception as error:
            raise _undo(instance, incoming, error, began) from error
    return Outcome(outage, measured)


def restore(instance: Instance) -> float | None:
    """Undo the pending cutover, from whatever point it reached. Return when the old server was healthy."""
    state = instance.state()
    if state.pending is None:
        return None
    if state.pending.target:
        _stop_whatever_it_takes(service_for(instance, instance.release(state.pending.target)))
    healthy_at = None
    if old := instance.current():
        healthy_at = _bring_back(service_for(instance, old), state.pending.start_timeout)
    # On a full disk the server matters more; the next run finds it serving and clears this.
    with contextlib.suppress(OSError):
        instance.save_state(replace(state, pending=None))
    return healthy_at


def _holding(service: Service) -> Holding:
    return Holding.note(service.release.footprint.gpus, {process.pid for process in service.processes()})


def _stop_whatever_it_takes(service: Service) -> None:
    """Stop a failed server. Trouble with nvidia-smi must not keep us from trying the old one."""
    holding = None
    with contextlib.suppress(DeployError):
        holding = _holding(service)
    service.stop(_FAILED_SERVER_GRACE)
    with contextlib.suppress(DeployError):
        if holding:
            holding.wait_until_released()


def _bring_back(service: Service, timeout: int) -> float:
    # One that was cut off while draining still runs, but will never answer again.
    if service.main_process() and not service.release.endpoint.healthy():
        service.stop()
    try:
        main = service.start(timeout)
        await_health(service, main, timeout)
        healthy_at = time.monotonic()
        verify(service, main, None, [])
    except DeployError as error:
        raise DeployError(f"{error}{_log_excerpt(service)}") from error
    return healthy_at


def _undo(instance: Instance, incoming: Service | None, error: Exception, began: float) -> CutoverError:
    old = instance.current()
    cause = str(error) if isinstance(error, DeployError) else f"{type(error).__name__}: {error}"
    failure = f"{incoming.release} was refused. {cause}" if incoming else cause
    excerpt = _log_excerpt(incoming) if incoming else ""
    serving, outage = old, None
    try:
        healthy_at = restore(instance)
        outage = healthy_at - began if healthy_at else None
        ending = f"{old} is back and answers." if old else "The host has no server, as before."
    except (DeployError, OSError) as second:
        serving = None
        ending = f"NO SERVER ANSWERS: {old} did not come back either. Run rollback.yml to try again. {second}"
    secrets = [*(old.secrets() if old else []), *(incoming.release.secrets() if incoming else [])]
    return CutoverError(redact(f"{failure}\n{ending}{excerpt}", secrets), serving, outage)


def _log_excerpt(service: Service) -> str:
    """Keep the whole log, which restarts would soon bury, and return its telling lines."""
    try:
        log = service.log()
    except (DeployError, OSError) as error:
        return f"\nIts log could not be read: {error}"
    if not log.strip():
        return ""
    where = ""
    with contextlib.suppress(OSError):
        kept = service.instance.log_file(f"failed-{time.strftime('%Y%m%d-%H%M%S')}-{service.release.id}")
        write_atomically(kept, log.encode(), PRIVATE)
        where = f" (all of it is in {kept})"
    lines = "".join(f"\n  {line}" for line in relevant_lines(redact(log, service.release.secrets())))
    return f"\nFrom the log of {service.release}{where}:{lines}"
