"""A server on the head of a model group. To start or stop it is to start or stop every rank."""

from __future__ import annotations

import contextlib
from functools import cached_property

from .._core.errors import DeployError
from .._core.files import Json
from .._core.ranks import Follower
from .._core.serial import to_json
from .._core.waiting import wait_until
from .._host.processes import Process, identity_of
from .._records.group import Group, RankUnreachable, Started
from .._records.instance import Instance
from .._records.release import Release
from .base import STOP_GRACE, RankFault, Service

# A follower may have to stop a server, and wait for its memory.
ORDER_TIMEOUT = 600
_BROKEN_GRACE = 2


class Leading(Service):
    """It is laid over the class that runs the head's own part."""

    @cached_property
    def _group(self) -> Group:
        group = Group.led_by(self.instance)
        assert group is not None
        return group

    @cached_property
    def _parts(self) -> list[tuple[Follower, str]]:
        return [(follower, part) for follower, part in self._group.parts(self.release) if part]

    def check_startable(self) -> None:
        super().check_startable()
        if missing := sorted(set(range(1, self.release.rank[1])) - {follower.rank for follower, _ in self._parts}):
            raise DeployError(f"{self.release} could not be started: no host has a record of its rank {missing[0]}.")
        for follower, part in self._parts:
            self._group.ask(follower, "check_startable", ORDER_TIMEOUT, release_id=part)

    def start(self, timeout: float) -> Process | None:
        main = self.main_process()
        if not self._parts or (main and not self._has_restarted(main) and not self.failed_followers()):
            return super().start(timeout)  # type: ignore[safe-super]
        if main:
            super().stop(_BROKEN_GRACE)  # type: ignore[safe-super]
        # All stop before any starts, or a new rank could join one that is on its way out.
        for follower, _ in self._parts:
            self._group.ask(follower, "stop_all", ORDER_TIMEOUT)
        followers = [
            self._group.ask(follower, "start", ORDER_TIMEOUT + timeout, release_id=part, seconds=timeout)["process"]
            for follower, part in self._parts
        ]
        main = super().start(timeout)  # type: ignore[safe-super]
        Started(self.release.id, [identity_of(main), *followers]).save(self.instance)
        return main

    def stop(self, grace: float = STOP_GRACE) -> None:
        # The head needs its followers while it drains.
        super().stop(grace)  # type: ignore[safe-super]
        for follower, part in self._parts:
            # It is stopped by the next start, or by the head's watcher.
            with contextlib.suppress(RankUnreachable):
                self._group.ask(follower, "stop", ORDER_TIMEOUT, release_id=part)

    def _has_restarted(self, main: Process) -> bool:
        """How the ranks of the operator's server were started is not known."""
        return not self.release.adopted and not Started.of(self.instance, self.release.id).has(0, main.identity)

    def _is_as_started(self, started: Started, follower: Follower, seen: Json) -> bool:
        if not self.release.adopted:
            return not started.release or started.has(follower.rank, seen["process"])
        # A script of the operator's may hand over to another process, so only a reboot since our start counts.
        return seen["was_started"] or not started.has(0, identity_of(self.main_process()))

    def failed_followers(self, with_logs: bool = False) -> list[RankFault]:
        started, faults = Started.of(self.instance, self.release.id), []
        for follower, part in self._parts:
            try:
                process = (seen := self._group.ask(follower, "look", release_id=part))["process"]
                if process and self._is_as_started(started, follower, seen):
                    continue
                problem = f"{follower} {'has exited, and started again on its own' if process else 'is not running'}."
                log = self._group.ask(follower, "excerpt", release_id=part)["text"] if with_logs else ""
                faults.append(RankFault(follower, problem, excerpt=log and f"\n{follower}:{log}"))
            except DeployError as error:
                faults.append(RankFault(follower, str(error), not isinstance(error, RankUnreachable)))
        return faults

    def await_followers(self, timeout: float) -> None:
        def unreachable() -> list[RankFault]:
            return [fault for fault in self.failed_followers() if not fault.is_reachable]

        if not wait_until(lambda: not unreachable(), timeout, interval=1) and (faults := unreachable()):
            raise RankUnreachable(" ".join(map(str, faults)))

    def check_followers(self) -> tuple[list[int | None], list[str]]:
        if faults := self.failed_followers():
            raise DeployError("It answered without all of its ranks." if faults[0].is_reachable else str(faults[0]))
        answers = {
            each: self._group.ask(each, "check_vram", ORDER_TIMEOUT, release_id=part) for each, part in self._parts
        }
        warnings = [f"{follower}: {text}" for follower, answer in answers.items() for text in answer["warnings"]]
        return [answer["mib"] for answer in answers.values()], warnings


def unsettled_followers(instance: Instance) -> list[tuple[Follower, dict[str, object]]]:
    """Return those that can be reached and differ from the head's record, each with what it should have."""
    group, state, found = Group.led_by(instance), instance.state(), []
    for follower, part in group.parts(instance.current()) if group else []:
        wanted = {"release_id": part, "stopped": to_json(state.stopped)}
        with contextlib.suppress(DeployError):
            if group and not group.ask(follower, "is_settled", **wanted)["is_settled"]:
                found.append((follower, wanted))
    return found


def settle_followers(instance: Instance) -> None:
    """Call with the lock held, and no cutover pending."""
    if group := Group.led_by(instance):
        for follower, wanted in unsettled_followers(instance):
            kept = {dict(group.parts(release))[follower] for release in instance.releases()} - {None}
            group.ask(
                follower,
                "settle",
                ORDER_TIMEOUT + group.start_timeout,
                kept=list(kept),
                seconds=group.start_timeout,
                **wanted,
            )


def warm_followers(instance: Instance, release: Release) -> None:
    if group := Group.led_by(instance):
        for follower, part in group.parts(release):
            with contextlib.suppress(DeployError):
                if part:
                    group.ask(follower, "warm", ORDER_TIMEOUT, release_id=part)
