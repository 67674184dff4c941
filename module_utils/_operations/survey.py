"""Deciding which server a deploy replaces. Nothing is changed, and no secret leaves the host."""

from __future__ import annotations

from .._adoption.caveats import caveats
from .._adoption.running import RunningServer, running_servers, unreadable_servers
from .._core.errors import DeployError
from .._core.settings import Settings
from .._engines.load import running_limit
from .._gpus.nvidia import Gpu, read_gpus, to_uuids
from .._records.instance import Instance
from .._records.release import Release
from .._records.survey import Survey
from .._services.choose import own_part, service_for
from .._services.in_place import adopted, other_release, other_server


def survey(instance: Instance, settings: Settings) -> Survey:
    gpus = read_gpus() if settings.device == "cuda" else []
    recorded = instance.current()
    if not instance.state().pending and (unrecorded := other_release(instance, recorded)):
        return Survey(unrecorded, gpus)
    servers = _not_of_neighbours(instance)
    if recorded and not recorded.adopted:
        server = other_server(service_for(instance, recorded), servers)
        if server and settings.replace not in ("auto", str(server.port)):
            raise DeployError(
                f"{server} has taken the port of {recorded}, and dflash_replace is {settings.replace}. "
                f"Set dflash_replace to {server.port} to replace it, or stop it yourself."
            )
    else:
        server = _choose(servers, settings, recorded)
    stopped = None if recorded else next((each for each in instance.earlier()[:1] if not each.adopted), None)
    if server is None:
        is_given_up = recorded and recorded.adopted and settings.replace == "nothing"
        return Survey(None if is_given_up else recorded, gpus, stopped=stopped)
    old = adopted(instance, server, gpus)
    if settings.replace == "auto" and _is_bystander(old, settings, gpus):
        return Survey(recorded, gpus, stopped=stopped)
    own_part(instance, old).check_startable()
    return Survey(old, gpus, server.live_translation.dropped, caveats(server, old), running_limit(server.info))


def _not_of_neighbours(instance: Instance) -> list[RunningServer]:
    taken = {release.endpoint.port for each in instance.neighbours() if (release := each.current())}
    return [server for server in running_servers() if server.port not in taken]


def unrecorded_servers(instance: Instance, settings: Settings) -> list[RunningServer]:
    """For an operation that only looks: the servers that the settings may mean, with none of a survey's refusals."""
    servers = [each for each in _not_of_neighbours(instance) if each.port]
    if settings.replace == "auto":
        return [each for each in servers if each.port == settings.port] or servers
    return [each for each in servers if str(each.port) == settings.replace]


def _choose(servers: list[RunningServer], settings: Settings, recorded: Release | None) -> RunningServer | None:
    if settings.replace == "nothing":
        return None
    named = None if settings.replace == "auto" else int(settings.replace)
    recorded_port = recorded.endpoint.port if recorded else None
    for port in [named] if named else filter(None, (settings.port, recorded_port)):
        matches = [server for server in servers if server.port == port]
        reachable = [server for server in matches if not server.container] or matches
        if len(reachable) == 1:
            return reachable[0]
    _refuse_unreadable()
    running = ", ".join(map(str, servers)) or "none"
    if problems := [server.problem for server in servers if server.problem]:
        running += f". {problems[0].removesuffix('.')}"
    if named and (named != recorded_port or any(server.port == named for server in servers)):
        raise DeployError(f"dflash_replace is {named}, but no single server has that port. Running: {running}.")
    if not named and recorded and servers:
        raise DeployError(
            f"{recorded} is recorded on port {recorded_port}, where no single server runs now. Running: {running}. "
            f"Set dflash_replace to {recorded_port} to carry on from the record, or to the port of the one to replace."
        )
    if not named and len(servers) > 1:
        raise DeployError(f"Several servers run here: {running}. Set dflash_replace to the port of one of them.")
    return servers[0] if servers and not named else None


def _refuse_unreadable() -> None:
    """The one that is wanted may be one whose port we cannot tell."""
    for process in unreadable_servers():
        raise DeployError(
            f"{process} has rewritten its title, and how it was started cannot be read from its memory. Set "
            "ansible_become: true; or, if it is not the one to replace, set dflash_replace to a port or to nothing."
        )


def _is_bystander(old: Release, settings: Settings, gpus: list[Gpu]) -> bool:
    """A server that is in the way neither on the port nor on the GPUs is not ours to stop."""
    wanted = set(to_uuids(settings.gpus, gpus)) if gpus else set()
    other_port = settings.port not in (None, old.endpoint.port)
    return other_port and bool(wanted) and wanted.isdisjoint(old.profile.gpus)
