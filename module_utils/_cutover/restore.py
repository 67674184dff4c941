"""Bringing a server back after a cutover has failed: the old one, or else any that will serve."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .._core.errors import DeployError
from .._gate.verify import await_health, verify
from .._host.processes import Process, boot_id, kill_tree
from .._records.group import RankUnreachable
from .._records.instance import Instance
from .._records.release import Release
from .._records.state import Baseline, Pending
from .._services.base import Service, if_possible
from .._services.choose import service_for
from .._services.in_place import as_running, in_place_of
from .excerpt import log_excerpt
from .stopping import stop_failed_server

# Long enough for a reboot. After it the lock is given up for a while, so that the operator can act.
_FOLLOWERS_TIMEOUT = 300


@dataclass(frozen=True)
class Restored:
    release: Release
    # The id that it has in the way back. Its key, and so its own id, may have changed since.
    place: str
    healthy_at: float | None


class Restore:
    def __init__(self, instance: Instance, pending: Pending, old: Release, record: Callable[..., None]) -> None:
        self._instance, self._pending, self._record = instance, pending, record
        self._old, self._timeout = service_for(instance, old), pending.order.start_timeout
        self.failures: list[str] = []

    def run(self) -> Restored | None:
        """Raise DeployError where someone else's server is on the port, and cannot be adopted."""
        self._old.await_followers(min(self._timeout, _FOLLOWERS_TIMEOUT))
        for place, attempt, service in self._attempts():
            try:
                healthy_at, service = attempt(service)
            # That is no fault of this release, and no reason to go further back.
            except RankUnreachable:
                raise
            except (DeployError, OSError) as error:
                self.failures.append(f"{service.release} did not come back. {error}{log_excerpt(service)}")
                if service is not self._old:
                    stop_failed_server(service)
                    self._note_fallback(None)
                self._old.await_followers(0)
            else:
                return Restored(service.release, place, healthy_at)
        # It may only need longer than it was given.
        with if_possible():
            self._old.start(self._timeout)
        return None

    def _attempts(self) -> Iterator[tuple[str, Callable[[Service], tuple[float, Service]], Service]]:
        old, pending = self._old.release, self._pending
        # The operator's own server may still have a key that has been revoked.
        latest = self._instance.release(pending.order.target) if old.adopted and pending.order.target else old
        key = None if latest.adopted else latest.endpoint.api_key
        earlier = {each.id: each.with_key(key) for each in self._instance.earlier()}
        # A rollback's target has just failed, so it comes last.
        places = sorted(earlier, key=(pending.order.in_place_of or pending.order.target or "").__eq__)
        begun = [pending.fallback] if pending.fallback in earlier else []
        for place in [*dict.fromkeys([*begun, old.id, *places]), None]:
            # At any moment the operator may start one, and nothing is started beside theirs.
            if found := in_place_of(self._instance, old):
                known_as = next((each for each in earlier if earlier[each].id == found.id), found.id)
                yield known_as, self._give_way, service_for(self._instance, found)
            if place == old.id:
                yield old.id, self._restart, self._old
            elif place and (service := self._usable(earlier[place], place)):
                self._note_fallback(place)
                yield place, self._fall_back, service

    def _usable(self, release: Release, place: str) -> Service | None:
        """One that runs, though not on the port, has been put to other use."""
        service = service_for(self._instance, release)
        with if_possible():
            if place == self._pending.fallback or not service.main_process():
                service.check_startable()
                self._instance.add(release)
                return service
        return None

    def _note_fallback(self, place: str | None) -> None:
        with if_possible():
            self._record(fallback=place)

    def _give_way(self, service: Service) -> tuple[float, Service]:
        self._stop_old()
        await_health(service, service.main_process(), self._timeout)
        return time.time(), service

    def _fall_back(self, service: Service) -> tuple[float, Service]:
        self._stop_old()
        return self._bring_back(service)

    def _restart(self, service: Service) -> tuple[float, Service]:
        if service.release.endpoint.healthy() and service.main_process():
            # It may never have been stopped. If it is on its way out, the second attempt follows.
            with contextlib.suppress(DeployError):
                return self._bring_back(service)
        self._stop_old()
        return self._bring_back(service)

    def _stop_old(self) -> None:
        stop_failed_server(self._old)
        if self._pending.boot == boot_id():
            kill_tree(filter(None, map(Process.known_as, self._pending.old_processes)))

    def _bring_back(self, service: Service) -> tuple[float, Service]:
        main = service.start(self._timeout)
        await_health(service, main, self._timeout)
        healthy_at, service = time.time(), as_running(service)
        verify(service, main, None, Baseline())
        return healthy_at, service
