"""What keeps a server running, and the refusal of a server that could not be handed back to it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .._core.errors import DeployError
from .._host.processes import Process
from .._host.systemd import UNIT_PREFIX, SystemdUnit, boot_links
from .._records.release import Container, Launch, Program, Terminal, Unit
from .container_units import starting_unit
from .containers import WAY_OUT, RunningContainer
from .launchers import launchers
from .loops import Loop, capture_loop, loops_around
from .process_tree import is_named, lives_for, started_by
from .programs import program_of
from .running import RunningServer, running_servers
from .terminals import terminal_of
from .units import owning_unit, refuse_dependents, refuse_other_listeners, refuse_without_rights

_OTHER_SUPERVISORS = re.compile(r"runsv|s6-supervise|supervise|supervise-daemo.*|PM2.*|circusd")


@dataclass(frozen=True)
class Manager:
    runner: str
    unit: Unit | None = None
    loop: Launch | None = None
    respawners: list[str] = field(default_factory=list)
    terminal: Terminal | None = None
    program: Program | None = None
    container: Container | None = None


def manager_of(server: RunningServer) -> Manager:
    if server.container:
        return _of_container(server, server.container)
    # supervisord outlives its programs, even as the first process of a container.
    if program := program_of(server.process):
        return Manager("program", program=program)
    _refuse_ending_our_container(server, server.process)
    starter = started_by(server.process)
    if starter and is_named(starter, _OTHER_SUPERVISORS):
        raise DeployError(f"{server} is kept running by {starter}, which is not supported: {WAY_OUT}.")
    if unit := _unit_of(server, server.process):
        return Manager("unit", unit)
    loops = loops_around(server.process)
    for loop in loops:
        _refuse_ending_our_container(server, loop.process)
        _refuse_hanging_up_on_others(server, loop)
    launch = capture_loop(server.process, loops)
    user = launch.account if launch else server.process.account()
    marks = [loop.mark for loop in loops]
    return Manager("process", loop=launch, respawners=marks, terminal=terminal_of(server.process, user.uid))


def _refuse_ending_our_container(server: RunningServer, to_stop: Process) -> None:
    init = Process.find(1)
    if init and lives_for(init, to_stop):
        raise DeployError(
            f"{server} is what this container exists to run, so stopping it would end the container and the "
            "deploy. Deploy to the machine that runs the container, or have its entrypoint start the server "
            "in the background and then `sleep infinity`."
        )


def _refuse_hanging_up_on_others(server: RunningServer, loop: Loop) -> None:
    """When the first process of a terminal ends, the kernel hangs up on the rest."""
    holds_terminal = loop.process.foreground != -1 and any(
        each.pid == loop.process.session for each in launchers(server.process)
    )
    if loop.others and holds_terminal:
        raise DeployError(
            f"{server} is kept running by {loop.process}, whose end would close the terminal of {loop.others[0]}. "
            f"Give the server a script of its own, or {WAY_OUT}."
        )


def _unit_of(server: RunningServer, member: Process) -> Unit | None:
    unit = owning_unit(member)
    return _recorded(server, unit, member) if unit else None


def _recorded(server: RunningServer, unit: SystemdUnit, member: Process) -> Unit | None:
    refuse_without_rights(unit)
    if unit.name.startswith(UNIT_PREFIX):
        raise DeployError(
            f"{server} runs as {unit}, which was deployed with another dflash_root. Set dflash_root to the "
            f"folder that `systemctl cat {unit}` shows."
        )
    links = boot_links(unit.name, unit.user)
    if not server.container:
        refuse_other_listeners(unit, member)
    refuse_dependents(unit, links)
    return None if unit.show("Transient") == "yes" else Unit(unit.name, links, unit.user)


def _of_container(server: RunningServer, container: RunningContainer) -> Manager:
    details = container.details
    init = Process.find(details["State"]["Pid"])
    subject = f"{server} runs in the container {container.name}"
    if not init or not lives_for(init, server.process):
        raise DeployError(
            f"{subject}, which would not start it again, since it is not the container's own command. "
            f"Deploy into the container as if it were a host, or {WAY_OUT}."
        )
    if any(other.container == container and other.process != server.process for other in running_servers()):
        raise DeployError(f"{subject}, together with another server. Give each a container, or {WAY_OUT}.")
    if details.get("Pod") or str(details["HostConfig"].get("NetworkMode")).startswith("container:"):
        raise DeployError(f"{subject}, whose port belongs to a pod or to another container: {WAY_OUT}.")
    # Docker's monitors all hang in Docker's own units.
    members = [*container.clients(), *([container.monitor] if container.monitor.name == "conmon" else [])]
    if unit := next(filter(None, (_unit_of(server, member) for member in members)), None):
        return Manager("container unit", unit, container=container.record())
    if (starter := starting_unit(container)) and (unit := _recorded(server, starter, init)):
        return Manager("container unit", unit, container=container.record())
    if details["HostConfig"].get("AutoRemove"):
        raise DeployError(
            f"{subject}, which was made with --rm and would be deleted by a stop. Run it without --rm, or {WAY_OUT}."
        )
    return Manager("container", container=container.record())
