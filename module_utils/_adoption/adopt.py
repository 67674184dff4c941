"""Recording a running server as a release, so that it can be started again exactly as it was."""

from __future__ import annotations

import fnmatch
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import short_digest
from .._engines import vllm
from .._engines.options import parse_options
from .._gpus.nvidia import Gpu, to_uuids
from .._host.accounts import Account
from .._host.processes import Process, with_descendants
from .._records.release import Footprint, Launch, Profile, Release, identity
from .capture import capture_launch
from .managers import Manager, manager_of
from .running import RunningServer

# The rest of an environment belongs to the old engine's installation, or to someone's shell.
_CARRIED = (
    *("CUDA_*", "NCCL_*", "HF_*", "VLLM_*", "LD_LIBRARY_PATH", "*_PROXY", "*_proxy"),
    *("HOME", "XDG_CACHE_HOME", "SSL_CERT_*", "REQUESTS_CA_BUNDLE"),
    *("OMP_NUM_THREADS", "GLOO_SOCKET_IFNAME", "DO_NOT_TRACK"),
)
# These differ at each start, and the server is still the same.
_PER_START = (
    *("INVOCATION_ID", "JOURNAL_STREAM", "SYSTEMD_*", "MANAGERPID*", "MAINPID", "WATCHDOG_*", "LISTEN_*"),
    *("MEMORY_PRESSURE_*", "NOTIFY_SOCKET", "HOSTNAME", "TMUX*", "STY", "WINDOW", "TERMCAP", "OLDPWD", "_"),
)


def adopt(server: RunningServer, gpus: Sequence[Gpu], disabled: Sequence[Release] = ()) -> Release:
    """`disabled` are the releases that we have kept from starting at boot, newest first."""
    try:
        manager = _before_we_disabled_it(manager_of(server), disabled)
        launch = capture_launch(server.process)
    except PermissionError as error:
        raise DeployError(
            f"{server} belongs to {server.process.account().name}, and how it was started cannot be read. "
            "Set ansible_become: true, or connect as that user."
        ) from error
    options = dict(server.live_translation.options)
    env, visible = launch.env, launch.env.get("CUDA_VISIBLE_DEVICES")
    if server.host_view and manager.container:
        env, visible = server.host_view.environment(env), server.host_view.visible_gpus(env)
        launch = replace(launch, account=_account_on_host(server.process, manager.container.engine.owner))
    env = {name: value for name, value in env.items() if _matches(name, _CARRIED)}
    options = vllm.with_key_from(env, server.command.engine, options)
    env.pop("VLLM_API_KEY", None)
    if server.command.engine == "sglang" and (state_dtype := launch.env.get("SGLANG_MAMBA_SSM_DTYPE")):
        options.setdefault("mamba-ssm-cache-dtype", state_dtype)
    chosen = _gpus_of(server, visible, gpus)
    profile = Profile(options, env, chosen)
    identifying = {name: value for name, value in options.items() if name not in server.live_translation.later}
    return Release(
        id=_id_for(launch, manager, replace(profile, options=identifying)),
        engine=server.command.engine,
        launch=launch,
        endpoint=vllm.endpoint_of(options),
        profile=profile,
        footprint=Footprint(chosen),
        **vars(manager),
    ).as_adopted()


def _before_we_disabled_it(manager: Manager, disabled: Sequence[Release]) -> Manager:
    """Someone may have started it again by hand, which enables nothing."""
    for each in disabled:
        if each.unit and each.unit.boot_links and replace(each.unit, boot_links={}) == manager.unit:
            return replace(manager, unit=each.unit)
        was, now = each.container, manager.container
        if was and now and was.name == now.name and now.restart_policy == "no" != was.restart_policy:
            return replace(manager, container=replace(now, restart_policy=was.restart_policy))
    return manager


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _id_for(launch: Launch, manager: Manager, profile: Profile) -> str:
    """Name the server by what a stop and a restore leave the same. Its log file, for one, may change."""
    env = {name: value for name, value in (manager.loop or launch).env.items() if not _matches(name, _PER_START)}
    if manager.unit:
        # A unit may be given another user, or make another container, at each start.
        run_by: object = [manager.unit.name, manager.unit.boot_links, manager.unit.user and manager.unit.user.uid]
    elif manager.program:
        run_by = identity(manager.program)
    else:
        run_by = [launch.account.uid, manager.loop and manager.loop.argv, manager.container and manager.container.name]
    return short_digest([manager.runner, run_by, launch.argv, launch.cwd, env, profile.options])


def _account_on_host(server: Process, engine_owner: Account) -> Account:
    """A user who exists only inside a user namespace has nothing on the host, so the engine's owner stands in."""
    is_remapped = (server.folder / "uid_map").read_text() != Path("/proc/self/uid_map").read_text()
    return engine_owner if is_remapped else server.account()


def _gpus_of(server: RunningServer, visible: str | None, gpus: Sequence[Gpu]) -> list[str]:
    """Go by where its memory is. Containers hide that, and then CUDA_VISIBLE_DEVICES is all there is."""
    if not gpus:
        return []
    if visible and "MIG-" in visible:
        return visible.split(",")
    pids = {each.pid for each in with_descendants([server.process])}
    holding = [gpu.uuid for gpu in gpus if gpu.uuid and any(user.pid in pids for user in gpu.processes)]
    try:
        listed = to_uuids(visible.split(","), gpus) if visible else [gpu.uuid for gpu in gpus if gpu.uuid]
    except DeployError:
        listed = []
    return [uuid for uuid in dict.fromkeys([*listed, *holding]) if uuid in holding] or listed[_base_gpu(server) :]


def _base_gpu(server: RunningServer) -> int:
    """SGLang starts at --base-gpu-id among the visible GPUs."""
    given = (value for flag, value in parse_options(server.command.arguments)[1] if flag.startswith("base-gpu"))
    return next((int(str(value)) for value in given if str(value).isdigit()), 0)
