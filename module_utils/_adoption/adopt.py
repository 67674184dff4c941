"""Recording a running server as a release, so that it can be started again exactly as it was."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence

from .._core.errors import DeployError
from .._engines import vllm
from .._host import systemd
from .._host.gpus import Gpu, to_uuids
from .._host.processes import Process, with_descendants
from .._releases.release import Footprint, Profile, Release, Unit
from .._services.adopted_unit import boot_links
from .._services.own_unit import UNIT_PREFIX
from .capture import capture_launch
from .lineage import lives_for, started_by
from .running import RunningServer
from .units import owning_unit, refuse_collateral, refuse_without_rights

# The rest of an environment belongs to the old engine's installation, or to someone's shell.
_CARRIED = (
    *("CUDA_*", "NCCL_*", "HF_*", "VLLM_*", "LD_LIBRARY_PATH", "*_PROXY", "*_proxy"),
    *("HOME", "XDG_CACHE_HOME", "SSL_CERT_*", "REQUESTS_CA_BUNDLE"),
    *("OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME", "DO_NOT_TRACK"),
)


def adopt(server: RunningServer, gpus: Sequence[Gpu]) -> Release:
    _refuse_foreign_supervision(server)
    _refuse_ending_our_container(server)
    try:
        launch = capture_launch(server.process)
    except PermissionError as error:
        raise DeployError(
            f"{server} belongs to {server.process.account().name}, and how it was started cannot be read. "
            "Set ansible_become: true, or connect as that user."
        ) from error
    unit = _unit_of(server)
    options = dict(server.translation.options)
    if vllm.whole_number(options, "nnodes") > 1:
        raise DeployError(f"{server} is one part of a model that spans several hosts, which is not supported.")
    env = {name: value for name, value in launch.env.items() if _is_carried(name)}
    key_in_env = env.pop("VLLM_API_KEY", None)
    if key_in_env and server.command.engine == "vllm":
        options.setdefault("api-key", key_in_env)
    chosen = _gpus_of(server.process, env.get("CUDA_VISIBLE_DEVICES"), gpus)
    runner = "unit" if unit else "process"
    return Release(
        id=Release.id_for(runner, launch, unit),
        engine=server.command.engine,
        runner=runner,
        launch=launch,
        endpoint=vllm.endpoint_of(options),
        profile=Profile(options, env, chosen),
        footprint=Footprint(chosen),
        unit=unit,
    )


def _is_carried(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _CARRIED)


def _refuse_foreign_supervision(server: RunningServer) -> None:
    """Refuse a server that its supervisor would bring back, and that we could not hand back to it."""
    starter = started_by(server.process)
    starter_argv = starter.argv() if starter else []
    if not server.in_our_namespaces:
        supervisor = "a container"
    elif starter and starter.pid != 1 and any("supervisord" in word for word in starter_argv[:5]):
        supervisor = "supervisord"
    else:
        return
    raise DeployError(
        f"{server} runs under {supervisor}; only systemd units and servers started by hand can be replaced. "
        "Stop it yourself and set dflash_target, or set dflash_replace to another port or to nothing."
    )


def _refuse_ending_our_container(server: RunningServer) -> None:
    init = Process.find(1)
    if init and lives_for(init, server.process):
        raise DeployError(
            f"{server} is what this container exists to run, so stopping it would end the container and the "
            "deploy. Deploy to the machine that runs the container, or have its entrypoint start the server "
            "in the background and then `sleep infinity`."
        )


def _unit_of(server: RunningServer) -> Unit | None:
    unit = owning_unit(server.process)
    if unit is None:
        return None
    refuse_without_rights(unit)
    if unit.name.startswith(UNIT_PREFIX):
        raise DeployError(
            f"{server} runs as {unit}, which was deployed with another dflash_root. Set dflash_root to the "
            f"folder that `systemctl cat {unit}` shows."
        )
    links = boot_links(unit.name, unit.user)
    refuse_collateral(unit, server.process, links)
    return None if systemd.show(unit.name, "Transient", unit.user) == "yes" else Unit(unit.name, links, unit.user)


def _gpus_of(process: Process, visible: str | None, gpus: Sequence[Gpu]) -> list[str]:
    """Go by where its memory is. Containers hide that, and then CUDA_VISIBLE_DEVICES is all there is."""
    if not gpus:
        return []
    if visible and "MIG-" in visible:
        return visible.split(",")
    pids = {each.pid for each in with_descendants([process])}
    holding = [gpu.uuid for gpu in gpus if gpu.uuid and any(user.pid in pids for user in gpu.processes)]
    try:
        listed = to_uuids(visible.split(","), gpus) if visible else [gpu.uuid for gpu in gpus if gpu.uuid]
    except DeployError:
        listed = []
    return [uuid for uuid in dict.fromkeys([*listed, *holding]) if uuid in holding] or listed
