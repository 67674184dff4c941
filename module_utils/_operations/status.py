"""How an instance is doing. Nothing on the host is changed, and no lock is taken."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from .._core.errors import DeployError
from .._core.results import Status
from .._core.secrets import redact
from .._core.serial import to_json
from .._core.settings import Settings
from .._cutover.boot import rivals
from .._cutover.group_unit import GroupUnit
from .._engines import vllm
from .._engines.client import Endpoint, RequestError
from .._engines.recognise import ENGINE_NAMES
from .._gate.verify import verify
from .._gpus.nvidia import read_gpus
from .._host.processes import Process, boot_id
from .._records.fingerprints import changed_files
from .._records.group import Group, read_note
from .._records.instance import Instance
from .._records.release import Release
from .._records.state import Gate, Pending, Stopped
from .._services.base import Service
from .._services.choose import service_for
from .._services.in_place import as_running, in_place_of
from .drift import balancer_drift, drift_of
from .listing import releases_of
from .survey import unrecorded_servers

# Real traffic is sampled and thinks, so it may score well below the probes. The alert rules draw the same line.
COLLAPSED = 1.5
_LEAST_DRAFTS = 200


def status_of(settings: Settings, probe: bool, api_key: str | None = None) -> Status:
    instance, status = Instance.of(settings), Status()
    state, current = instance.state(), instance.current()
    secrets = instance.secrets()
    if state.pending:
        _tell_of_pending(status, state.pending)
    if settings.place or Group.followed_by(instance):
        _look_at_follower(status, instance, current)
    elif current:
        service = as_running(service_for(instance, current))
        if current.adopted and not state.pending and not service.main_process():
            with contextlib.suppress(DeployError):
                service = service_for(instance, in_place_of(instance, current) or current)
        secrets += service.release.secrets()
        _look_at(status, service, settings, probe, api_key)
        status.release = current.id
    elif not state.pending:
        secrets += _look_around(status, instance, settings, probe)
    if Group.of(instance) and not (unit := GroupUnit(instance)).runs():
        status.drift.append(f"{unit.unit} is not running, so the group cannot heal or switch. Enable and start it.")
    releases = releases_of(instance)
    status.current = next((each for each in releases if each["id"] == state.current), None)
    status.staged = next((each for each in releases if each["staged"]), None)
    if unattended := instance.history.unattended_action():
        status.notes.append(unattended)
    for texts in (status.drift, status.faults, status.notes):
        texts[:] = [redact(text, secrets) for text in texts]
    return status


def _tell_of_pending(status: Status, pending: Pending) -> None:
    what = f"A {pending.order.action} by {pending.order.by}"
    if pending.boot == boot_id() and Process.known_as(pending.worker):
        status.guard = "armed"
        status.faults.append(f"{what} is under way. Look again when it has ended.")
    else:
        status.guard = "acting"
        fate = f"failed, and is not yet undone: {pending.failure}" if pending.failure else "was cut short."
        status.faults.append(f"{what} {fate} If the guard does not settle it, run `dflash-deploy rollback`.")


def _look_at(status: Status, service: Service, settings: Settings, probe: bool, api_key: str | None) -> None:
    instance, release, endpoint = service.instance, service.release, service.release.endpoint
    status.server, status.adopted = str(release), release.adopted
    status.engine, status.address, status.healthy = ENGINE_NAMES[release.engine], str(endpoint), endpoint.healthy()
    # In a cutover everything differs from the record, and probes would disturb the gate's.
    if status.guard:
        return
    if stopped := instance.state().stopped:
        _look_at_stopped(status, service, stopped, probe)
        return
    main, gate = service.main_process(), instance.state().gate_of(release.id)
    if faults := service.failed_followers():
        # /health stays 200, and requests hang.
        status.healthy = False
        status.faults += map(str, faults)
    elif not status.healthy:
        how = "runs, but is not healthy" if main else "is not running, and nothing answers"
        status.faults.append(f"{release} {how} on {endpoint}. `dflash-deploy logs` shows the cause.")
    if release.adopted:
        is_another = status.healthy and (not main or release.id != instance.state().current)
        changed = " It has been started in another way since it was recorded." if is_another else ""
        status.notes.append(f"It is on its original server, {release}.{changed}")
    status.notes += filter(None, [read_note(instance, "healed").get("said")])
    status.drift += drift_of(service, api_key)
    status.drift += balancer_drift(instance, settings, endpoint.port)
    _read_vram(status, service)
    if status.healthy and release.adopted and probe:
        _generate(status, endpoint)
    elif status.healthy and main and gate:
        if release.drafter:
            _read_counters(status, endpoint, gate)
        if probe:
            _send_probes(status, service, main, gate, settings)


def _look_at_follower(status: Status, instance: Instance, current: Release | None) -> None:
    """It has no port to ask. Its head's row tells whether the ranks work together."""
    group, stopped = Group.of(instance), instance.state().stopped
    status.notes.append(
        f"It is rank {group.followers[0].rank}, and follows {group.head}." if group else "It is a follower."
    )
    if current is None:
        return
    service = service_for(instance, current)
    status.release, status.server, status.adopted = current.id, str(current), current.adopted
    status.engine, status.healthy = ENGINE_NAMES[current.engine], bool(service.main_process())
    status.stopped = to_json(stopped)
    if not stopped:
        status.faults += [f"{current} is not running. `dflash-deploy logs` shows the cause."] * (not status.healthy)
        status.drift += [*service.drift(), *changed_files(instance, current)] if not current.adopted else []
        _read_vram(status, service)


def _look_at_stopped(status: Status, service: Service, stopped: Stopped, probe: bool) -> None:
    status.stopped, instance = to_json(stopped), service.instance
    said = f"It was {stopped}. `dflash-deploy start` starts it."
    (status.faults if probe else status.notes).append(said)
    enabled = [service] * bool(service.is_enabled()) + rivals(instance, instance.state())
    if status.healthy or service.main_process():
        status.drift.append(f"A server runs on {status.address} all the same. Run `dflash-deploy start`, or `stop`.")
    status.drift += [f"{each.release} would start at boot all the same. Disable it." for each in enabled]


def _look_around(status: Status, instance: Instance, settings: Settings, probe: bool) -> list[str]:
    """With no record, show the server that a deploy would replace. Return its key, to be masked."""
    servers = unrecorded_servers(instance, settings)
    running = f" Running: {', '.join(map(str, servers))}." if servers else ""
    status.notes.append(f"No release is deployed here.{running}")
    if len(servers) != 1:
        return []
    endpoint = servers[0].endpoint
    status.server, status.engine = str(servers[0]), ENGINE_NAMES[servers[0].command.engine]
    status.address, status.healthy = str(endpoint), endpoint.healthy()
    if not status.healthy:
        status.faults.append(f"{status.server} is not healthy on {endpoint}. See its own log.")
    elif probe:
        _generate(status, endpoint)
    return [endpoint.api_key or ""]


def _read_vram(status: Status, service: Service) -> None:
    uuids = [uuid for uuid in service.release.footprint.gpus if not uuid.startswith("MIG-")]
    try:
        gpus = [gpu for gpu in read_gpus() if gpu.uuid in uuids] if uuids else []
    except DeployError as error:
        status.faults.append(str(error))
        return
    for uuid in sorted(set(uuids) - {str(gpu.uuid) for gpu in gpus}):
        status.drift.append(f"nvidia-smi no longer lists {uuid}. Look for a GPU fault in dmesg, or set dflash_gpus.")
    pids = {process.pid for process in service.processes()} if gpus else set()
    own = [user.used_mib for gpu in gpus for user in gpu.processes if user.pid in pids and user.used_mib]
    # In a container no memory can be traced to its owner.
    figures = own or [gpu.used_mib for gpu in gpus if gpu.used_mib is not None]
    status.vram_mib = sum(figures) if figures else None


def _read_counters(status: Status, endpoint: Endpoint, gate: Gate) -> None:
    metrics: dict[str, float] = {}
    with contextlib.suppress(RequestError):
        metrics = endpoint.metrics()
    if not (drafts := metrics.get(vllm.DRAFTS_COUNTER)):
        why = "has made no drafts since it started" if drafts == 0 else "reports no speculation counters"
        status.notes.append(f"It {why}. `dflash-deploy verify` measures its acceptance length.")
        return
    length = status.acceptance_length = 1 + metrics.get(vllm.ACCEPTED_COUNTER, 0) / drafts
    if drafts >= _LEAST_DRAFTS and length < min(COLLAPSED, gate.min_acceptance):
        status.faults.append(
            f"Its acceptance length has collapsed to {length:.2f}. If `dflash-deploy verify` finds that the probes "
            "still pass, the drafter does not suit this traffic: deploy another, or roll back."
        )


def _generate(status: Status, endpoint: Endpoint) -> None:
    try:
        endpoint.check_generates()
    except DeployError as error:
        status.faults.append(f"It is healthy, but does not generate. {error}")
    else:
        status.probes = {}


def _send_probes(status: Status, service: Service, main: Process, passed: Gate, settings: Settings) -> None:
    """What this run's settings leave open is as the release passed with."""
    fields = {"probe_prompts": "prompts", "probe_max_tokens": "max_tokens", "min_acceptance": "min_acceptance"}
    gate = replace(passed, **{fields[name]: getattr(settings, name) for name in settings.given})

    def source(name: str) -> str:
        return f"dflash_{name}" if name in settings.given else "as at its deploy"

    used = f"{len(gate.prompts)} prompt{'s' * (len(gate.prompts) > 1)} ({source('probe_prompts')})"
    if service.release.drafter:
        used += f" and a floor of {gate.min_acceptance:g} ({source('min_acceptance')})"
    try:
        measured = verify(service, main, gate, service.instance.state().load_of(service.release.id))
    except DeployError as error:
        verdict = "no longer passes its gate" if gate == passed else "does not pass"
        status.faults.append(f"It {verdict}, with {used}. {error}")
    else:
        figures = {"acceptance_length": measured.acceptance_length, "tokens_per_second": measured.tokens_per_second}
        status.probes = {**figures, "used": used}
        status.notes += measured.cautions
