"""A follower's listener. It starts and stops releases that are recorded here, at its head's word, and nothing else."""

from __future__ import annotations

import contextlib
import socket
import socketserver
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .._core.secrets import redact
from .._cutover.boot import settle_boot
from .._cutover.excerpt import log_excerpt
from .._cutover.pruning import prune
from .._cutover.stopping import holding_of
from .._cutover.warming import warm
from .._gate.vram import check_after_start, used_by_uuid
from .._host import signed_calls
from .._host.processes import identity_of
from .._records.group import Group, Started
from .._records.instance import Instance
from .._records.state import State, Stopped
from .._services.base import Service, if_possible
from .._services.choose import service_for
from .._services.leading import ORDER_TIMEOUT

# The head has drained the requests, and has gone.
_GRACE = 5
_READING = ("check_startable", "warm", "reach", "look", "excerpt", "check_vram", "is_settled")
_CHANGING = ("stop", "stop_all", "start", "settle")


@dataclass(frozen=True)
class _Orders:
    instance: Instance

    def obey(self, request: Json) -> Json:
        order = request["order"]
        try:
            if order not in (*_READING, *_CHANGING):
                raise DeployError(f"Its agent does not know the order {order}. Deploy to the whole group again.")
            with self.instance.lock.held("its head", ORDER_TIMEOUT) if order in _CHANGING else contextlib.nullcontext():
                return getattr(self, order)(**request["arguments"]) or {}
        except (DeployError, OSError) as error:
            return {"error": redact(str(error), self.instance.secrets())}

    def _has(self, release_id: str) -> bool:
        """A host that has been rebuilt lacks those that its head still names."""
        return release_id.isalnum() and self.instance.release_file(release_id).exists()

    def _service(self, release_id: str) -> Service:
        if not self._has(release_id):
            raise DeployError(f"It has no record of its release {release_id}. Deploy to the whole group again.")
        return service_for(self.instance, self.instance.release(release_id))

    def _services(self) -> list[Service]:
        return [service_for(self.instance, each) for each in self.instance.releases()]

    def check_startable(self, release_id: str) -> None:
        self._service(release_id).check_startable()

    def warm(self, release_id: str) -> None:
        warm(self._service(release_id).release)

    def reach(self, address: str, port: int) -> None:
        try:
            socket.create_connection((address, port), signed_calls.CONNECT_TIMEOUT).close()
        except OSError as error:
            raise DeployError(f"It cannot reach {address} on port {port} ({error}).") from error

    def look(self, release_id: str) -> Json:
        main = self._service(release_id).main_process() if self._has(release_id) else None
        return {"process": identity_of(main), "was_started": bool(Started.of(self.instance, release_id).release)}

    def excerpt(self, release_id: str) -> Json:
        service = self._service(release_id)
        service.read_log_from(Started.of(self.instance, release_id).at)
        return {"text": log_excerpt(service)}

    def check_vram(self, release_id: str) -> Json:
        service, idle_mib = self._service(release_id), Started.of(self.instance, release_id).idle_mib
        mib, warnings = check_after_start(
            service.release.footprint, idle_mib, {each.pid for each in service.processes()}
        )
        return {"mib": mib, "warnings": warnings}

    def stop(self, release_id: str) -> None:
        if self._has(release_id):
            _stop(self._service(release_id))

    def stop_all(self) -> None:
        for service in self._services():
            if service.processes() or service.is_enabled():
                _stop(service)

    def start(self, release_id: str, seconds: float) -> Json:
        service = self._service(release_id)
        started = Started(release_id, idle_mib=used_by_uuid() if service.release.footprint.gpus else {})
        started.save(self.instance)
        return {"process": identity_of(service.start(seconds))}

    def _strays(self, release_id: str | None, stopped: Json | None) -> list[Service]:
        """The operator's own server is stopped only as the record changes. One that they start later is left."""
        is_ours = release_id is not None and not self._service(release_id).release.adopted
        ends_theirs = (is_ours or stopped) and not self._is_recorded(release_id, stopped)
        others = (each for each in self._services() if stopped or each.release.id != release_id)
        return [each for each in others if (ends_theirs or not each.release.adopted) and each.main_process()]

    def _is_recorded(self, release_id: str | None, stopped: Json | None) -> bool:
        state = self.instance.state()
        return state.current == self._current(release_id) and bool(state.stopped) == bool(stopped)

    def _current(self, release_id: str | None) -> str | None:
        """The operator's server stays on the record as it was last found here, which the head may not have heard."""
        current = self.instance.current()
        is_theirs = release_id is None or self._service(release_id).release.adopted
        return current.id if current and current.adopted and is_theirs else release_id

    def is_settled(self, release_id: str | None, stopped: Json | None) -> Json:
        return {"is_settled": self._is_recorded(release_id, stopped) and not self._strays(release_id, stopped)}

    def settle(self, release_id: str | None, stopped: Json | None, kept: list[str], seconds: float) -> None:
        for service in self._strays(release_id, stopped):
            _stop(service)
        current = self._current(release_id)
        if current and release_id and not stopped and not self._is_recorded(release_id, stopped):
            self._service(current).start(seconds)
        earlier = [
            each.id for each in self.instance.releases() if (each.adopted or each.id in kept) and each.id != current
        ]
        state = State(current, earlier, stopped=Stopped(**stopped) if stopped else None)
        settle_boot(self.instance, state)
        self.instance.save_state(state)
        with if_possible():
            # One more, for a release that is being staged.
            prune(self.instance, len(earlier) + 2)


def _stop(service: Service) -> None:
    holding = holding_of(service)
    service.stop(_GRACE)
    holding.wait_until_released()


def follow(instance: Instance, group: Group) -> None:
    """Each order gets a process of its own, so that a long one does not hold up a question."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            self.server.socket.close()  # type: ignore[attr-defined]
            with contextlib.suppress(OSError):
                signed_calls.answer(self.request, group.followers[0].key, _Orders(instance).obey)

    class Listener(socketserver.ForkingTCPServer):
        allow_reuse_address = True

        def verify_request(self, request: object, client_address: tuple[str, int]) -> bool:
            return client_address[0] == group.head_address

    Listener((group.followers[0].address, group.port), Handler).serve_forever()
