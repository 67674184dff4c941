"""Telling a unit that exists to run a server from one that it was merely started in."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .._core.errors import DeployError
from .._host import systemd
from .._host.ports import listening_addresses
from .._host.processes import Process
from .._host.systemd import SystemdUnit
from .launchers import launchers
from .process_tree import unrelated_processes, wrappers

# People log in through these, so what runs inside was started by hand. Our guard restores such servers.
_LOGINS = re.compile(
    r"(ssh|sshd|dropbear|(serial-|console-|container-)?getty|tailscaled|teleport|jupyter.*|code-server|xrdp.*"
    r"|.*ssm-agent.*|gdm3?|lightdm|sddm|gnome-terminal-server|user|dflash-(guard|group)-.*)(@.*)?\.service"
)
# These start much else, even if nothing else of theirs runs now.
_SHARED = re.compile(
    r"(cron|crond|cronie|anacron|atd|rc[-.]local|cloud-.*|google-.*|wa(linux)?agent|slurm.*|nomad|pm2.*"
    r"|supervisord?|docker|containerd|kubelet|podman(-restart|-auto-update)?)(@.*)?\.service"
)
_STOPS_WITH_IT = ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo")
_WORKER = re.compile(r"::|multiprocessing|/ray/|/torch/")


def enclosing_unit(process: Process) -> SystemdUnit | None:
    services = [part for part in process.cgroup().split("/") if part.endswith(".service")]
    if not services or not systemd.is_running():
        return None
    if len(services) > 1 and services[0].startswith("user@"):
        return SystemdUnit(services[1], process.account())
    return SystemdUnit(services[0])


def owning_unit(server: Process) -> SystemdUnit | None:
    """Return the unit that exists to run this server, if there is one."""
    unit = enclosing_unit(server)
    if unit is None or _LOGINS.fullmatch(unit.name) or _SHARED.fullmatch(unit.name):
        return None
    if unit.main_process() in (server, *wrappers(server), *launchers(server)):
        return unit
    members = unit.members()
    return unit if server in members and not unrelated_processes(server, members) else None


def may_start_at_boot(server: Process) -> SystemdUnit | None:
    """Return the service that a hand-started server came from, unless people log in through it."""
    # A recent tmux moves each pane into a scope of its own.
    unit = next(filter(None, map(enclosing_unit, [server, *server.ancestors()])), None)
    return unit if unit and not _LOGINS.fullmatch(unit.name) else None


def refuse_other_listeners(unit: SystemdUnit, server: Process) -> None:
    for process in sorted(_other_programs(unit, server), key=lambda each: each.pid):
        if addresses := listening_addresses(process):
            raise DeployError(
                f"Stopping {unit} would also stop {process}, which listens on port {addresses[0][1]}. "
                "Give that a unit of its own, or set dflash_replace to another port or to nothing."
            )


def refuse_dependents(unit: SystemdUnit, boot_links: dict[str, str]) -> None:
    # These links are removed before the stop, and the dependency goes with them.
    linked = {Path(link).parent.stem for link in boot_links if Path(link).parent.suffix == ".requires"}
    for relation in _STOPS_WITH_IT:
        for other in unit.show(relation).split():
            if relation == "RequiredBy" and other in linked:
                continue
            if not SystemdUnit(other, unit.user).is_stopped():
                raise DeployError(
                    f"Stopping {unit} would also stop {other} ({relation}). Make that depend on it with Wants= "
                    "instead of Requires=, BindsTo= or PartOf=, and run `systemctl daemon-reload`; "
                    "nothing need be restarted."
                )


def refuse_without_rights(unit: SystemdUnit) -> None:
    if os.geteuid() not in (0, unit.user.uid if unit.user else 0):
        raise DeployError(f"The server runs as {unit}, which only root can stop. Set ansible_become: true.")


def _other_programs(unit: SystemdUnit, server: Process) -> list[Process]:
    members = unit.members()
    # After `front-end & exec server`, the front end is the server's child.
    children = [each for each in members if each.parent == server.pid and not each.forked]
    others = [*unrelated_processes(server, members), *children]
    return [each for each in others if not _WORKER.search(" ".join(each.argv()))]
