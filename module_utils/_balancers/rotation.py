"""A host's place in its balancers. The host itself leaves and returns, so that its guard can do so too."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json, read_record, write_record
from .._core.settings import Settings
from .._core.waiting import wait_until
from .._host.commands import run
from .base import Backend, Balancer
from .haproxy import Haproxy
from .router import Router

_HOOK_TIMEOUT = 900
# Long enough for a balancer's health checks to notice a server that is back.
_RETURN_TIMEOUT = 120
# For a request that the balancer had routed, and not yet sent, when the host was taken out.
_IN_TRANSIT = 0.5


def _balancer(url: str) -> Balancer:
    return Haproxy(url) if url.startswith("haproxy:") else Router(url)


@dataclass(frozen=True)
class Rotation:
    """What a cutover takes the host out of: the ids of its backends by each balancer's URL, and the hooks."""

    backends: dict[str, list[str]] = field(default_factory=dict)
    hooks: dict[str, list[str]] = field(default_factory=dict)
    # By a backend's id: the port that the host must serve on for that backend to return.
    ports: dict[str, int] = field(default_factory=dict)

    @classmethod
    def find(
        cls, settings: Settings, port: int | None, new_port: int | None, batch: list[Json] | None, out: Rotation | None
    ) -> Rotation:
        """A port is None where nothing serves. `batch` has the hosts that go out together, once that is known.

        What an earlier cutover has left `out` looks parked in HAProxy, and is missing from a router's list.
        """
        port = port or next(iter(out.ports.values() if out else ()), None)
        moves_to = new_port if port and new_port != port else None
        backends, ports = {}, {}
        for balancer in map(_balancer, settings.balancers):
            balancer.check_rights()
            listed = balancer.backends()
            arriving = _on_new_port(balancer, listed, settings, moves_to) if moves_to else []
            own = [each for each in _own(listed, settings, port) if each not in arriving]
            if port and not own and not out:
                raise DeployError(
                    f"{balancer.url} lists no backend on port {port} named {' or '.join(settings.host_names)}. Set "
                    f"dflash_balancer_backend to one of: {', '.join(each.id for each in listed) or 'none'}."
                )
            if batch is not None and not settings.take_out_last:
                _refuse_to_empty(balancer, listed, own, _without_us(batch, settings))
            left_out = out.backends.get(balancer.url, []) if out else []
            leaving = [each.id for each in own if not each.parked or each.id in left_out]
            # The backend of a port that is not in use is parked as a matter of course. The present one decides.
            joining = [each.id for each in arriving] if leaving or left_out else []
            backends[balancer.url] = leaving + joining
            ports.update({each: at for ids, at in ((leaving, port), (joining, moves_to)) if at for each in ids})
        return cls(backends, settings.balancer_hooks, ports)

    def under(self, settings: Settings) -> Rotation:
        """Keep to the balancers and hooks that are set now. A new URL may be a retired one's new address."""
        retired = {url: ids for url, ids in self.backends.items() if url not in settings.balancers}

        def inherited(url: str) -> list[str]:
            alike = (ids for old, ids in retired.items() if type(_balancer(old)) is type(_balancer(url)))
            return sorted({each for ids in alike for each in ids})

        backends = {url: self.backends.get(url, inherited(url)) for url in settings.balancers}
        return Rotation(backends, settings.balancer_hooks, self.ports)

    def serving_on(self, port: int | None) -> Rotation:
        backends = {
            url: [each for each in ids if self.ports.get(each, port) == port] for url, ids in self.backends.items()
        }
        return Rotation(backends, self.hooks)

    def members(self) -> list[tuple[Balancer, str]]:
        return [(_balancer(url), each) for url, ids in self.backends.items() for each in ids]


def _own(listed: list[Backend], settings: Settings, port: int | None) -> list[Backend]:
    named = [each for each in listed if each.is_named(settings.host_names)]
    return named if settings.balancer_backend else [each for each in named if port and each.port == port]


def _on_new_port(balancer: Balancer, listed: list[Backend], settings: Settings, port: int) -> list[Backend]:
    found = [each for each in listed if each.is_named(settings.host_names) and each.port == port]
    if not found:
        raise DeployError(
            f"The server would move to port {port}, where {balancer.url} lists no backend named "
            f"{' or '.join(settings.host_names)}, so no request would reach it. Keep the port, or list such a backend "
            "beside the present one; or accept an outage: run with no dflash_balancers, then change the balancer."
        )
    return found


def _without_us(batch: list[Json], settings: Settings) -> list[Json]:
    return [host for host in batch if host["names"] != settings.host_names]


def _refuse_to_empty(balancer: Balancer, listed: list[Backend], own: list[Backend], batch: list[Json]) -> None:
    """Only backends outside the batch count, so that two hosts cannot each rely on the other.

    Instances on one machine share its address, and each takes one port out. A rollback does not know which, but
    where there are more healthy ports than hosts that answer to them, one is left.
    """
    ports: dict[tuple[str, tuple[int, ...]], set[int | None]] = defaultdict(set)
    for each in listed:
        takers = tuple(number for number, host in enumerate(batch) if each.is_named(host["names"]))
        if each.healthy and each not in own and not any(batch[number]["on_any_port"] for number in takers):
            ports[each.pool, takers].add(each.port)
    served = {pool for (pool, takers), healthy in ports.items() if len(healthy) > len(takers)}
    for backend in own:
        if backend.healthy and backend.pool not in served:
            raise DeployError(
                f"Without {backend.id} and the rest of its batch, {balancer.url} would have no healthy backend. "
                "Nothing was stopped. Lower dflash_serial or mend another backend; or accept an outage with "
                "dflash_take_out_last: true."
            )


@dataclass(frozen=True)
class Absence:
    """The record that a host is out of service. It outlasts crashes, until someone has put the host back.

    A second record then lasts until the balancers count the host as healthy. That one is no work for the guard,
    which would hold the lock while it waited, and undo whatever the operator did at the balancer meanwhile.
    """

    path: Path
    serving_port: Callable[[], int | None]

    @property
    def _unconfirmed(self) -> Path:
        return self.path.with_name("rejoining.json")

    def exists(self) -> bool:
        return self.path.exists()

    def is_over(self) -> bool:
        return not self.exists() and not self._unconfirmed.exists()

    def recorded(self) -> Rotation | None:
        return _read(self.path)

    def amend(self, settings: Settings) -> None:
        """Let the inventory correct what was recorded, for the guard as well."""
        for path in (self.path, self._unconfirmed):
            if rotation := _read(path):
                write_record(path, asdict(rotation.under(settings)))

    def begin(self, rotation: Rotation, timeout: float) -> float:
        """Wait until the balancers count no open request here, and return the monotonic deadline for any left."""
        if not rotation.hooks and not any(rotation.backends.values()):
            return time.monotonic() + timeout
        recorded = self.recorded() or Rotation()
        earlier = recorded.backends
        backends = {
            url: sorted({*earlier.get(url, []), *rotation.backends.get(url, [])}) for url in earlier | rotation.backends
        }
        merged = Rotation(backends, rotation.hooks or recorded.hooks, recorded.ports | rotation.ports)
        write_record(self.path, asdict(merged))
        for balancer, backend_id in rotation.members():
            balancer.take_out(backend_id)
        _run_hook(rotation, "take_out")
        deadline = _await_quiet(rotation, timeout)
        shut_off = [balancer.shut_off(backend_id) for balancer, backend_id in rotation.members()]
        return _await_quiet(rotation, timeout) if any(shut_off) else deadline

    def end(self) -> None:
        """Return once the balancers count the host as healthy, so that the next batch can rely on it."""
        rotation = (self.recorded() or Rotation()).serving_on(self.serving_port())
        steps = [partial(balancer.put_back, backend_id) for balancer, backend_id in rotation.members()]
        problems = []
        # One balancer that is down must not keep the host out of the others.
        for step in (*steps, partial(_run_hook, rotation, "put_back")):
            try:
                step()
            except DeployError as error:
                problems.append(str(error))
        if problems:
            raise DeployError(" ".join(dict.fromkeys(problems)))
        # A rename needs no room on a full disk.
        with contextlib.suppress(FileNotFoundError):
            self.path.replace(self._unconfirmed)
        self.confirm_return()

    def confirm_return(self) -> None:
        """Wait for the balancers' verdict on a host that was put back. Parking its backend since excuses it."""
        if not (recorded := _read(self._unconfirmed)):
            return
        rotation = recorded.serving_on(self.serving_port())

        def rejected() -> list[str]:
            return [each.id for each in _as_listed(rotation) if not each.healthy and not each.parked]

        if not wait_until(lambda: not rejected(), _RETURN_TIMEOUT, interval=0.2):
            raise DeployError(
                f"Its balancer does not count {', '.join(rejected()) or 'it'} as healthy after {_RETURN_TIMEOUT} s. "
                "Look at the balancer's health check, and at the address that the server listens on."
            )
        self._unconfirmed.unlink()


def _read(path: Path) -> Rotation | None:
    record = read_record(path)
    return None if record is None else Rotation(**record)


def _await_quiet(rotation: Rotation, timeout: float) -> float:
    # Requests may have arrived until now, however long the step before took.
    deadline = time.monotonic() + timeout
    time.sleep(_IN_TRANSIT)
    wait_until(lambda: not any(each.open_requests for each in _as_listed(rotation)), timeout, interval=0.2)
    return deadline


def _as_listed(rotation: Rotation) -> list[Backend]:
    return [each for url, ids in rotation.backends.items() for each in _balancer(url).backends() if each.id in ids]


def _run_hook(rotation: Rotation, name: str) -> None:
    if name in rotation.hooks:
        try:
            run(rotation.hooks[name], timeout=_HOOK_TIMEOUT)
        except DeployError as error:
            raise DeployError(f"The {name} command of dflash_balancer_hooks failed. {error}") from error
