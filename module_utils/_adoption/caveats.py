"""What the operator should know about a server that can be replaced all the same."""

import os

from .._records.release import Release
from .loops import loops_around
from .running import RunningServer
from .units import may_start_at_boot


def caveats(server: RunningServer, release: Release) -> list[str]:
    found = []
    model = str(release.profile.options.get("model"))
    if model.startswith(("/", "./")) and not release.launch.account.may(os.F_OK, os.path.join(server.cwd, model)):
        found.append(f"The model of {server}, {model}, is no longer there. A rollback needs it back.")
    if release.runner == "process":
        if unit := may_start_at_boot(server.process):
            found.append(f"{server} was started inside {unit}, which may start it again at boot.")
        loops = loops_around(server.process)
        if loops and loops[-1].others:
            found.append(
                f"{server} is kept running by {loops[-1].process}, which will be ended. What else it has started, "
                f"such as {loops[-1].others[0]}, runs on. A rollback brings back the server without that script."
            )
    if release.program and not release.program.hold:
        found.append(
            f"{release} will start again with supervisord, unless it has autostart=false. Set that after the deploy."
        )
    if release.runner == "container" and release.container and server.container:
        if release.container.restart_policy == "always" and not release.container.engine.can_change_restart_policy():
            found.append(
                f"{release} has the restart policy `always`, which this podman cannot switch off. It will stay "
                "stopped, unless podman-restart.service is enabled and starts it at boot."
            )
        if "com.docker.compose.project" in (server.container.details["Config"].get("Labels") or {}):
            found.append(f"{release} belongs to a Compose project, whose next `up` would start it again.")
    return found
