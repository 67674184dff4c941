"""The head's watcher. Ranks cannot rejoin one another, so when one fails it starts them all again."""

from __future__ import annotations

import time
from collections import Counter
from concurrent.futures import Future

from .._core.errors import DeployError
from .._core.files import write_record
from .._core.waiting import in_background
from .._cutover.stopping import stop_failed_server
from .._engines.client import Endpoint, RequestError
from .._host.processes import Process, boot_id, identity_of, kill_tree
from .._records.group import Group, Started, note_file
from .._records.history import now
from .._records.instance import Instance
from .._records.lock import Busy
from .._records.release import Release
from .._records.state import Pending
from .._services.base import RankFault, Service
from .._services.choose import own_part, service_for
from .._services.in_place import in_place_of
from .._services.leading import settle_followers, unsettled_followers
from .rank_metrics import UNKNOWN, RankMetrics

_INTERVAL = 2
# vLLM itself waits as long for one step.
_LONGEST_SILENCE = 300
# With a follower out of reach as well, silence is no longer in doubt.
_CUT_OFF_SILENCE = 30
_PROBE_AFTER = 10
_SETTLE_PAUSE = 10
_PURPOSE = "the group's watcher"
_FIRST_PAUSE, _LONGEST_PAUSE = 5, 120


class Pulse:
    """When a server last showed that it works. /health says nothing of that: it stays 200 while requests hang."""

    def __init__(self, endpoint: Endpoint, started: Started) -> None:
        self.started, self.has_answered = started, False
        self._endpoint, self._last = endpoint, time.monotonic()
        self._progress: tuple[float, ...] | None = None
        self._probe: Future[bool] | None = None

    def silence(self) -> float:
        """A server that is working for its clients is not probed, so it cannot be failed for being busy."""
        load = self._endpoint.load()
        has_moved = load and self._progress not in (None, load.progress)
        self._progress = load.progress if load else self._progress
        has_replied = self._probe and self._probe.done() and self._probe.result()
        self._probe = None if self._probe and self._probe.done() else self._probe
        if has_moved or has_replied:
            self._last, self.has_answered = time.monotonic(), True
        seconds = time.monotonic() - self._last
        if load and self._probe is None and (seconds > _PROBE_AFTER or not self.has_answered):
            self._probe = in_background(self._answers)
        return seconds

    def _answers(self) -> bool:
        try:
            self._endpoint.complete("Hello", 1)
        except RequestError as error:
            # A refusal, as of a full queue, is a sign of life.
            return error.status not in (None, 500)
        return True


class Watcher:
    def __init__(self, instance: Instance, group: Group) -> None:
        self._instance, self._group = instance, group
        self._pulse: Pulse | None = None
        self._cut_off_since: float | None = None
        self._pause, self._restart_at = _FIRST_PAUSE, 0.0
        self._settle_at = 0.0
        self._metrics = RankMetrics(group)

    def run(self) -> None:
        while True:
            try:
                self.look()
            except Busy:
                pass
            except (DeployError, OSError) as error:
                print(error, flush=True)
            time.sleep(_INTERVAL)

    def look(self) -> None:
        state = self._instance.state()
        if state.pending:
            self._end_doomed_start(state.pending)
            return
        if time.monotonic() >= self._settle_at and unsettled_followers(self._instance):
            self._settle()
        release = self._instance.serving()
        is_ours = release is not None and bool(release.launch.followers)
        self._metrics.offer_on(release.endpoint.listen if release and is_ours else None)
        if release and is_ours:
            self._heal(release)

    def _settle(self) -> None:
        """A follower whose disk is broken must not keep the group from healing."""
        try:
            with self._instance.lock.held(_PURPOSE):
                if self._is_as_recorded():
                    settle_followers(self._instance)
        except DeployError as error:
            print(error, flush=True)
        self._settle_at = time.monotonic() + _SETTLE_PAUSE

    def _is_as_recorded(self) -> bool:
        """A server that the operator has started, or a rollback that could not be recorded, is not ours to undo."""
        state, current = self._instance.state(), self._instance.current()
        if state.pending or current is None:
            return state.pending is None
        is_started_by_hand = state.stopped and own_part(self._instance, current).main_process()
        return not is_started_by_hand and not in_place_of(self._instance, current)

    def _end_doomed_start(self, pending: Pending) -> None:
        """Without this, a cutover would wait out its timeouts on a head whose follower has gone."""
        main = Process.known_as(pending.new_server) if pending.boot == boot_id() and not pending.failure else None
        release = self._instance.release(pending.order.target) if main and pending.order.target else None
        faults = service_for(self._instance, release).failed_followers() if release else []
        is_doomed = self._cut_off_for(faults) > _CUT_OFF_SILENCE or any(each.is_reachable for each in faults)
        if main and is_doomed and (latest := self._instance.state().pending) and not latest.failure:
            kill_tree([main])

    def _cut_off_for(self, faults: list[RankFault]) -> float:
        if all(each.is_reachable for each in faults):
            self._cut_off_since = None
            return 0
        self._cut_off_since = self._cut_off_since or time.monotonic()
        return time.monotonic() - self._cut_off_since

    def _heal(self, release: Release) -> None:
        service, started = service_for(self._instance, release), Started.of(self._instance, release.id)
        if self._pulse is None or self._pulse.started.processes != started.processes:
            self._pulse = Pulse(release.endpoint, started)
        faults, main = service.failed_followers(), service.main_process()
        is_head_up = started.has(0, identity_of(main))
        silence, cut_off_for = self._pulse.silence() if main else 0, self._cut_off_for(faults)
        causes = {fault.follower.rank: str(fault) for fault in faults}
        if not causes and not is_head_up:
            causes[0] = f"Rank 0 ({self._group.head}) has exited, or its host has rebooted."
        elif not causes and silence > self._longest_silence(release):
            causes[UNKNOWN] = f"No rank has exited, but the group has generated nothing for {silence:.0f} s."
        self._metrics.down = set(causes)
        if not causes and self._pulse.has_answered:
            self._pause = _FIRST_PAUSE
        if not all(each.is_reachable for each in faults):
            # Perhaps only its listener is down. If not, clients had better be refused than left to hang.
            if min(silence, cut_off_for) > _CUT_OFF_SILENCE:
                self._act(release, started, causes, own_part(self._instance, release), restart=False)
        elif causes and time.monotonic() >= self._restart_at:
            self._act(release, started, causes, service, restart=True)

    def _longest_silence(self, release: Release) -> float:
        assert self._pulse is not None
        gate = self._instance.state().gate_of(release.id)
        if not self._pulse.has_answered:
            return _PROBE_AFTER + self._group.start_timeout
        return _PROBE_AFTER + min(gate.timeout if gate else _LONGEST_SILENCE, _LONGEST_SILENCE)

    def _act(self, release: Release, started: Started, causes: dict[int, str], service: Service, restart: bool) -> None:
        with self._instance.lock.held(_PURPOSE):
            state = self._instance.state()
            # A whole cutover may have passed since the look.
            is_same = Started.of(self._instance, release.id).processes == started.processes
            if state.serving != release.id or not is_same or not self._is_as_recorded():
                return
            said = f"Its ranks were {'started again' if restart else 'stopped'} at {now()}. {' '.join(causes.values())}"
            print(said, flush=True)
            write_record(note_file(self._instance, "healed"), {"said": said})
            stop_failed_server(service)
            if restart:
                self._metrics.failures += Counter(causes.keys())
                self._restart_at, self._pause = time.monotonic() + self._pause, min(2 * self._pause, _LONGEST_PAUSE)
                service.start(self._group.start_timeout)
