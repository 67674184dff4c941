"""A host's place in its balancers. The host itself leaves and returns, so that its guard can do so too."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import read_record, write_record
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

    @classmethod
    def find(cls, settings: Settings, port: int | None, batch: list[str] | None, absent: bool = False) -> Rotation:
        """`port` is None where nothing serves. `batch` names the hosts that go out together, once that is known.

        A host that is `absent`, by an earlier cutover, may be missing from a router's list.
        """
        backends = {}
        for balancer in map(_balancer, settings.balancers):
            balancer.check_rights()
            listed = balancer.backends()
            own = _own(listed, settings, port)
            if port and not own and not absent:
                raise DeployError(
                    f"{balancer.url} lists no backend on port {port} named {' or '.join(settings.host_names)}. Set "
                    f"dflash_balancer_backend to one of: {', '.join(each.id for each in listed) or 'none'}."
                )
            if batch is not None and not settings.take_out_last:
                _refuse_to_empty(balancer, listed, own, batch)
            backends[balancer.url] = [each.id for each in own if not each.parked]
        return cls(backends, settings.balancer_hooks)


def _own(listed: list[Backend], settings: Settings, port: int | None) -> list[Backend]:
    named = [each for each in listed if each.is_named(settings.host_names)]
    return named if settings.balancer_backend else [each for each in named if port and each.port == port]


def _refuse_to_empty(balancer: Balancer, listed: list[Backend], own: list[Backend], batch: list[str]) -> None:
    """Only backends outside the batch count, so that two hosts cannot each rely on the other."""
    others = {each.pool for each in listed if each.healthy and each not in own and not each.is_named(batch)}
    for backend in own:
        if backend.healthy and backend.pool not in others:
            raise DeployError(
                f"Without {backend.id} and the rest of its batch, {balancer.url} would have no healthy backend. "
                "Nothing was stopped. Lower dflash_serial or mend another backend; or accept an outage with "
                "dflash_take_out_last: true."
            )


@dataclass(frozen=True)
class Absence:
    """The record that a host is out of service. It outlasts crashes, until someone has put the host back."""

    path: Path

    def exists(self) -> bool:
        return self.path.exists()

    def begin(self, rotation: Rotation, timeout: float) -> float:
        """Wait until the balancers count no open request here, and return the monotonic deadline for any left."""
        if not rotation.hooks and not any(rotation.backends.values()):
            return time.monotonic() + timeout
        recorded = self._recorded()
        earlier = recorded.backends
        backends = {
            url: sorted({*earlier.get(url, []), *rotation.backends.get(url, [])}) for url in earlier | rotation.backends
        }
        write_record(self.path, {"backends": backends, "hooks": rotation.hooks or recorded.hooks})
        for url, ids in rotation.backends.items():
            for backend_id in ids:
                _balancer(url).take_out(backend_id)
        _run_hook(rotation, "take_out")
        # Requests may have arrived until now, however long the hook took.
        deadline = time.monotonic() + timeout
        time.sleep(_IN_TRANSIT)
        wait_until(lambda: not any(each.open_requests for each in _as_listed(rotation)), timeout, interval=0.2)
        return deadline

    def end(self) -> None:
        """Return once the balancers count the host as healthy, so that the next batch can rely on it."""
        rotation = self._recorded()
        steps = [partial(_balancer(url).put_back, each) for url, ids in rotation.backends.items() for each in ids]
        problems = []
        # One balancer that is down must not keep the host out of the others.
        for step in (*steps, partial(_run_hook, rotation, "put_back")):
            try:
                step()
            except DeployError as error:
                problems.append(str(error))
        if problems:
            raise DeployError(" ".join(dict.fromkeys(problems)))
        self.path.unlink(missing_ok=True)
        if not wait_until(lambda: all(each.healthy for each in _as_listed(rotation)), _RETURN_TIMEOUT, interval=0.2):
            raise DeployError(f"Its balancer does not count it as healthy after {_RETURN_TIMEOUT} s. Check why there.")

    def _recorded(self) -> Rotation:
        return Rotation(**read_record(self.path) or {})


def _as_listed(rotation: Rotation) -> list[Backend]:
    return [each for url, ids in rotation.backends.items() for each in _balancer(url).backends() if each.id in ids]


def _run_hook(rotation: Rotation, name: str) -> None:
    if name in rotation.hooks:
        try:
            run(rotation.hooks[name], timeout=_HOOK_TIMEOUT)
        except DeployError as error:
            raise DeployError(f"The {name} command of dflash_balancer_hooks failed. {error}") from error
