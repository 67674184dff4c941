"""The operator's Docker or podman container. It is stopped, and never removed."""

from __future__ import annotations

import contextlib
import math
import signal
import time

from .._adoption.running import RunningServer, running_servers, server_among
from .._core.errors import DeployError
from .._core.waiting import wait_until
from .._host.commands import CommandError
from .._host.processes import Process, with_descendants
from .._records.release import CONTAINER_MARK, Container, Launch, Release
from .adopted import Adopted
from .adopted_unit import AdoptedUnit
from .base import STOP_GRACE, if_possible

# At boot the guard may be earlier than Docker.
_ENGINE_TIMEOUT = 60
_STOP_MARGIN = 60
_RESTART_TIMEOUT = 3


class AdoptedContainer(Adopted):
    @property
    def _container(self) -> Container:
        assert self.release.container is not None
        return self.release.container

    def main_process(self) -> Process | None:
        with contextlib.suppress(CommandError):
            return Process.find(self._container.engine.inspect(self._container.name)["State"]["Pid"])
        return None

    def _members(self) -> set[Process]:
        return with_descendants(filter(None, [self.main_process()]))

    def holds_port(self) -> bool | None:
        # A published port is held by a proxy, or by a firewall rule alone.
        return None

    def _check_program(self, launch: Launch) -> None:
        try:
            details = self._container.engine.inspect(self._container.name)
        except CommandError as error:
            raise DeployError(f"{self.release} could not be started. Put the container back first. {error}") from error
        # Docker would put an empty folder in the place of one that is gone.
        self._check_files(*(each["Source"] for each in details.get("Mounts") or [] if each.get("Type") == "bind"))

    def _restart_policy(self) -> str | None:
        """Return None where it has no bearing on the next boot, or cannot be changed."""
        container = self._container
        # podman heeds a stop, except that podman-restart.service starts the `always` ones at boot.
        matters = container.restart_policy == "always" or container.engine.name == "docker"
        if matters and container.restart_policy != "no" and container.engine.can_change_restart_policy():
            # One that has been removed cannot come back.
            with contextlib.suppress(CommandError):
                return str(container.engine.inspect(container.name)["HostConfig"]["RestartPolicy"]["Name"] or "no")
        return None

    def is_enabled(self) -> bool | None:
        return policy != "no" if (policy := self._restart_policy()) else None

    def enable(self) -> None:
        if self.is_enabled() is False:
            self._container.engine.run("update", f"--restart={self._container.restart_policy}", self._container.name)

    def disable(self) -> None:
        if self.is_enabled():
            self._container.engine.run("update", "--restart=no", self._container.name)

    def _await_engine(self) -> None:
        wait_until(self._container.engine.answers, _ENGINE_TIMEOUT, interval=1)

    def start(self, timeout: float) -> Process | None:
        self._await_engine()
        if not self.main_process():
            self._end_leftovers()
            self._container.engine.run("start", self._container.name, timeout=max(timeout, _ENGINE_TIMEOUT))
        with if_possible():
            self.enable()
        return self.main_process()

    def stop(self, grace: float = STOP_GRACE) -> None:
        self._await_engine()
        container, init = self._container, self.main_process()
        with if_possible():
            self.disable()
        deadline = time.monotonic() + grace
        self._note_processes()
        server = server_among(self._members(), self.release.endpoint.port)
        # The engine signals only the first process, and a shell does not pass that on.
        if server and server != init:
            server.signal(signal.SIGTERM)
            wait_until(lambda: not server.alive(), grace, interval=0.02)
            deadline = 0
        seconds = max(math.ceil(deadline - time.monotonic()), 0)
        with contextlib.suppress(CommandError):
            container.engine.run("stop", "-t", str(seconds), container.name, timeout=seconds + _STOP_MARGIN)
        self._end(server, deadline - time.monotonic())
        # It ended before it was told to, so a policy that cannot be switched off may be starting it again.
        may_restart = server and server != init and container.restart_policy != "no" and self.is_enabled() is None
        if may_restart and wait_until(self.main_process, _RESTART_TIMEOUT):
            container.engine.run("stop", "-t", "0", container.name)

    def log(self) -> str:
        with contextlib.suppress(CommandError):
            return self._container.engine.logs(self._container.name, self._since)
        return ""


class AdoptedContainerUnit(AdoptedUnit):
    """A unit that runs a container. It may make a new one each time, so the port tells which is its."""

    def _running(self) -> RunningServer | None:
        on_port = (each for each in running_servers() if each.container and each.port == self.release.endpoint.port)
        return next((each for each in on_port if not each.process.variable(CONTAINER_MARK)), None)

    @property
    def _recorded(self) -> AdoptedContainer:
        """The container that it ran when it was adopted, which may be gone."""
        return AdoptedContainer(self.instance, self.release)

    def main_process(self) -> Process | None:
        # After `up -d` the unit has no process, and the container may still be in its entry script.
        return super().main_process() or self._recorded.main_process()

    def start(self, timeout: float) -> Process | None:
        main = super().start(timeout)
        # The operator may have started it by hand, from a profile that the unit leaves out.
        with contextlib.suppress(CommandError):
            main = main or self._recorded.start(timeout)
        return main

    def _server(self) -> Process | None:
        running = self._running()
        return running.process if running else None

    def _members(self) -> set[Process]:
        return super()._members() | with_descendants(filter(None, [self._server()]))

    def holds_port(self) -> bool | None:
        return self._server() is not None

    def upcoming(self) -> Release:
        return self.release

    def _check_program(self, launch: Launch) -> None:
        assert self.release.container is not None
        self._check_files(self.release.container.engine.command[0])
        self._check_unit()

    def enable(self) -> None:
        super().enable()
        self._recorded.enable()

    def disable(self) -> None:
        """The container may have a restart policy of its own as well."""
        super().disable()
        self._recorded.disable()

    def stop(self, grace: float = STOP_GRACE) -> None:
        running = self._running()
        super().stop(grace)
        if running and running.container:
            with contextlib.suppress(CommandError):
                running.container.engine.run("stop", "-t", "0", running.container.name)
        if self._recorded.main_process():
            self._recorded.stop(0)
