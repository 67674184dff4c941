"""Making another release current, or leaving the current one serving.

All of this runs on the host with the lock held. The end of each phase is recorded before the next begins, so that
`resume` can take up a cutover wherever its worker died.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .._balancers.rotation import Rotation
from .._core.benchmark import Benchmark
from .._core.errors import DeployError
from .._core.files import Json
from .._core.results import Measured, Outcome
from .._core.secrets import redact
from .._core.signals import Interrupted, interruptible
from .._gate.acceptance import PoorAcceptance
from .._gate.verify import await_health, judge, measure
from .._gate.vram import Holding, used_by_uuid
from .._host.processes import Process, boot_id, identity_of
from .._records.group import RankUnreachable
from .._records.history import GUARD
from .._records.instance import Instance
from .._records.progress import STOPPING
from .._records.release import Release, client_changes, describe
from .._records.state import PHASES, TRY, Order, Pending, State
from .._services.base import if_possible
from .._services.choose import service_for
from .._services.in_place import as_running
from .._services.leading import settle_followers
from .boot import settle_boot
from .early_start import EarlyStart
from .excerpt import log_excerpt
from .guard import Guard, under_systemd
from .pruning import prune
from .reserve import give_space_back, set_space_aside
from .restore import Restore, Restored
from .stopping import drain, holding_of, stop_abandoned_trial, stop_failed_server

CANCELLED = "It was cancelled."
URGENT = ("rollback", "start")
# A rollback calls these off.
CANCELLABLE = ("deploy", "tune")
_DONE = {
    "deploy": "deployed",
    "rollback": "rolled back",
    "stop": "stopped",
    "start": "started",
    "restart": "restarted",
    "tune": "tuned",
}


@dataclass(frozen=True)
class Trials:
    # It is given the time at which the old server was stopped, if it was. To refuse a deploy, it raises.
    run: Callable[[float | None], Benchmark | None]
    is_beside: bool


def phases_of(action: str, trials: Trials | None) -> list[str]:
    if trials is None:
        return list(PHASES)
    if trials.is_beside:
        return [TRY, "commit"] if action == "tune" else [TRY, *PHASES]
    return [*PHASES[: PHASES.index("start")], TRY, *PHASES[PHASES.index("start") :]]


def cut_over(
    instance: Instance, order: Order, rotation: Rotation, trials: Trials | None, early_start: EarlyStart
) -> Outcome:
    return _Cutover(instance, order, order.by).begin(rotation, trials, early_start)


def return_to_service(instance: Instance) -> None:
    """Put the host back into the balancers that a cutover took it out of, if it has a server to offer."""
    if instance.is_due_back():
        instance.out_of_service.end()


def resume(instance: Instance, by: str, cancel: bool = False) -> Outcome:
    """Commit the pending cutover if its new server was started and passes, and otherwise undo it."""
    pending = instance.state().pending
    assert pending is not None
    return _Cutover(instance, pending.order, by).resume(pending, cancel)


class _Cutover:
    def __init__(self, instance: Instance, order: Order, by: str) -> None:
        self._instance, self._order, self._by = instance, order, by
        self._old, self._new = instance.serving(), instance.release(order.target) if order.target else None
        self._outgoing = service_for(instance, self._old) if self._old else None
        self._incoming = service_for(instance, self._new) if self._new else None
        self._guard = Guard(instance)
        self._healthy_at: float | None = None
        self._holding: Holding | None = None
        self._measured = Measured()
        self._benchmark: Benchmark | None = None
        self._is_guarded = False
        self._held: Process | None = None
        self._started_early: str | None = None
        self._post = instance.progress.post

    @property
    def _is_urgent(self) -> bool:
        return self._order.action in URGENT

    def _bookkeeping(self) -> contextlib.AbstractContextManager[None]:
        """A deploy can wait until the disk is mended. A rollback or a start goes on, unguarded if it must."""
        return if_possible() if self._is_urgent else contextlib.nullcontext()

    def begin(self, rotation: Rotation, trials: Trials | None, early_start: EarlyStart) -> Outcome:
        if self._incoming:
            self._incoming.check_startable()
        if not self._is_urgent:
            set_space_aside(self._instance)
        self._instance.progress.clear()
        self._post("Arming the guard")
        if under_systemd(self._old, self._new, *self._instance.earlier()):
            with self._bookkeeping():
                self._guard.install()
        old_processes = self._outgoing.processes() if self._outgoing else set()
        unfinished = self._instance.state().pending
        self._pending = Pending(
            self._order,
            began_at=time.time(),
            boot=boot_id(),
            worker=identity_of(Process.find(os.getpid())) or [],
            path=os.environ.get("PATH", os.defpath),
            old_processes=[process.identity for process in old_processes],
            stopped_at=unfinished.stopped_at if unfinished else None,
            phases=phases_of(self._order.action, trials),
        )
        with self._bookkeeping():
            self._record()
        self._tell(Outcome(f"began, from {describe(self._old)} to {describe(self._new)}"))
        self._rotation, self._trials, self._early_start = rotation, trials, early_start
        return self._run(self._pending.remaining)

    def resume(self, pending: Pending, cancel: bool) -> Outcome:
        self._pending = pending
        if self._by != GUARD:
            # The server matters more than its guard.
            with if_possible():
                self._guard.revive()
        if self._incoming:
            self._incoming.read_log_from(pending.began_at)
        if self._is_urgent and "start" in pending.remaining:
            pending = self._pending = self._caught_up(pending)
        if pending.failure or cancel:
            obstacle = pending.failure or CANCELLED
        elif pending.boot != boot_id():
            obstacle = "The host rebooted before it was verified."
        elif self._order.action == "tune" and not pending.new_server:
            obstacle = "The tune was cut short."
        elif "start" in pending.remaining:
            obstacle = "The cutover was cut short before it was started."
        elif self._incoming is None and self._outgoing and self._outgoing.main_process():
            obstacle = "The cutover was cut short, and the server has been started again."
        else:
            self._tell(Outcome("took over"))
            if self._incoming is None and self._outgoing:
                # An undo that could not be recorded may have left its unit trying to start.
                stop_failed_server(self._outgoing)
            # The figures died with the worker.
            return self._run(list(dict.fromkeys(["measure", "judge", *pending.remaining])))
        return self._end(self._undo(obstacle))

    def _caught_up(self, pending: Pending) -> Pending:
        """A rollback goes on where it cannot write, so it may have come further than its record says."""
        started = self._incoming.main_process() if self._incoming and self._new != self._old else None
        if started is None or (self._outgoing and self._outgoing.main_process()):
            return pending
        phases = pending.phases and list(PHASES[PHASES.index("measure") :])
        return replace(pending, phases=phases, new_server=started.identity)

    def _run(self, phases: list[str]) -> Outcome:
        """The last phase is the commit, which no signal cuts short."""
        work = dict(zip(PHASES, (self._prepare, self._stop, self._start, self._measure, self._judge)))
        work[TRY] = self._try
        try:
            with interruptible():
                for number, phase in enumerate(phases[:-1], 1):
                    self._end_phase(phases[number:], work[phase]())
            report = self._commit()
        except Interrupted:
            return self._end(self._undo(CANCELLED))
        except Exception as error:
            cause = str(error) if isinstance(error, DeployError) else f"{type(error).__name__}: {error}."
            measured = Measured(error.length) if isinstance(error, PoorAcceptance) else None
            return self._end(replace(self._undo(cause), measured=measured))
        return self._end(report)

    def _end_phase(self, remaining: list[str], facts: Json | None) -> None:
        """A phase returns the facts that a rescue would need. Without any, a full disk is no reason to give up."""
        with self._bookkeeping() if facts else if_possible():
            self._record(phases=self._pending.phases and remaining, **facts or {})

    def _start_guard(self) -> None:
        if self._instance.state().pending and not self._is_guarded:
            with self._bookkeeping():
                self._guard.start()
            self._is_guarded = True

    def _try(self) -> None:
        assert self._trials is not None
        self._start_guard()
        self._benchmark = self._trials.run(self._pending.stopped_at)

    def _prepare(self) -> Json | None:
        self._start_guard()
        if self._outgoing and self._incoming and not self._incoming.release.adopted:
            self._held, obstacle = self._early_start.attempt(self._incoming, self._outgoing, self._order.start_timeout)
            self._started_early = f"no, because {obstacle or 'it was lost while it waited'}"
        if self._outgoing:
            self._post("Letting open requests finish")
        deadline = time.monotonic() + self._order.drain_timeout
        # With no record, nothing would put the host back into its balancers, so it stays in them.
        with contextlib.suppress(OSError) if self._is_urgent else contextlib.nullcontext():
            deadline = self._instance.out_of_service.begin(self._rotation, self._order.drain_timeout)
        if self._outgoing is None:
            return None
        self._holding = holding_of(self._outgoing)
        self._grace = drain(self._outgoing, deadline - time.monotonic())
        return {"stopped_at": time.time()}

    def _stop(self) -> None:
        if self._outgoing and self._holding:
            self._post(STOPPING)
            self._outgoing.stop(self._grace)
            self._holding.wait_until_released()

    def _start(self) -> Json | None:
        if self._incoming is None:
            return None
        self._post("Starting the server")
        idle_mib = used_by_uuid() if self._order.gate and self._incoming.release.footprint.gpus else {}
        main = self._incoming.start(self._order.start_timeout)
        if self._held and main == self._held:
            self._started_early = "yes"
        return {"idle_mib": idle_mib, "new_server": identity_of(main)}

    def _measure(self) -> None:
        if self._incoming:
            await_health(self._incoming, Process.known_as(self._pending.new_server), self._order.start_timeout)
            self._healthy_at = time.time()
            self._post("Verifying")
            self._incoming = as_running(self._incoming)
            self._probed = measure(self._incoming, self._order.gate)

    def _judge(self) -> None:
        order, idle_mib = self._order, self._pending.idle_mib
        if self._incoming:
            main = Process.known_as(self._pending.new_server)
            self._measured = judge(self._incoming, main, order.gate, self._probed, order.baseline, idle_mib)
        if self._holding:
            self._measured = replace(self._measured, vram_mib_before=self._holding.given_back(idle_mib))

    def _commit(self) -> Outcome:
        serving = self._incoming.release if self._incoming else None
        report = Outcome(
            _DONE[self._order.action],
            replaced=describe(self._old),
            replaced_id=None if self._old == self._new else self._old.id if self._old else "nothing",
            rolled_back_to=self._order.in_place_of,
            serving=describe(serving),
            outage_seconds=self._outage(),
            measured=self._measured,
        )
        if self._order.action == "tune":
            report = replace(report, changed=self._pending.stopped_at is not None, replaced=None, replaced_id=None)
        give_space_back(self._instance)
        try:
            state = self._instance.state().committed(self._order, serving.id if serving else None, self._measured)
            self._save(state, serving)
        except (DeployError, OSError) as error:
            # If only the flush failed, the commit is there to read, and must not be undone.
            if self._instance.state().committed_attempt != self._order.attempt:
                if not self._is_urgent:
                    raise
                msg = f"It now has {describe(serving)}. {self._unrecorded(error)}"
                return replace(report, result="FAILED", failed=True, msg=msg)
        try:
            # A restart must not cost a release that has been staged.
            if self._order.action in ("deploy", "rollback"):
                prune(self._instance, self._order.keep_releases)
        except (DeployError, OSError) as error:
            return replace(report, note=f"Old releases were not pruned: {error}")
        return report

    def _save(self, state: State, serving: Release | None) -> None:
        if serving:
            self._instance.add(serving)
        settle_boot(self._instance, state, (self._old, self._new))
        self._instance.save_state(state)

    def _unrecorded(self, error: Exception) -> str:
        remedy = "the guard finishes this" if self._instance.state().pending else "run this again to record it"
        return f"That could not be recorded, and a reboot may undo it. Mend the disk, and {remedy}. {error}"

    def _end_held(self) -> None:
        if self._incoming and self._held:
            with if_possible():
                self._incoming.end_held()

    def _undo(self, cause: str) -> Outcome:
        secrets = self._instance.secrets()
        self._end_held()
        if (
            self._incoming
            and self._pending.new_server
            and not self._pending.failure
            and self._pending.boot == boot_id()
        ):
            cause = " ".join([*map(str, self._incoming.failed_followers()), cause])
        give_space_back(self._instance)
        # An earlier attempt has stopped the operator's server, so one that runs now is their own doing.
        is_theirs = bool(self._pending.failure and self._new and self._new.adopted)
        with if_possible():
            self._record(failure=redact(cause, secrets))
        was_trying = TRY in self._pending.remaining
        if was_trying:
            stop_abandoned_trial(self._instance, self._old.footprint.gpus if self._old else [])
        excerpt = log_excerpt(self._incoming) if self._incoming and not was_trying else ""
        restored, endings = self._restore(keep_incoming=is_theirs)
        serving, self._healthy_at = (restored.release, restored.healthy_at) if restored else (None, None)
        try:
            state = replace(self._instance.state(), pending=None)
            if restored or not self._old:
                self._save(state.back_at(restored.place, restored.release.id) if restored else state, serving)
        except (DeployError, OSError) as error:
            endings.insert(1, self._unrecorded(error))
        verdict = "failed its restart" if self._order.action == "restart" else "was refused"
        message = f"{self._new} {verdict}. {cause}" if self._new and self._order.action != "tune" else cause
        msg = redact("\n".join([message, *endings]) + excerpt, [*secrets, *(serving.secrets() if serving else [])])
        return Outcome("FAILED", failed=True, msg=msg, serving=describe(serving), outage_seconds=self._outage())

    def _old_is_untouched(self) -> bool:
        """A server that is too busy to pass a check must not be killed for a cutover that never reached it."""
        never_stopped = self._pending.stopped_at is None and self._pending.boot == boot_id()
        return never_stopped and self._outgoing is not None and self._outgoing.main_process() is not None

    def _restore(self, keep_incoming: bool) -> tuple[Restored | None, list[str]]:
        """Return what serves now, and the lines that tell of it."""
        old = self._old
        if old and self._old_is_untouched():
            return Restored(as_running(service_for(self._instance, old)).release, old.id, None), [
                f"{old} was not stopped."
            ]
        self._post("Restoring the old server")
        # After a reboot in a tune on spare GPUs, that is the live server, which has come up by itself.
        keep_incoming |= self._new == old and self._pending.stopped_at is None
        if self._incoming and not (keep_incoming and self._incoming.main_process()):
            stop_failed_server(self._incoming)
        if old is None:
            return None, ["The host has no server, as before."]
        restore = Restore(self._instance, self._pending, old, self._record)
        trying = "The guard keeps trying." if self._instance.state().pending else "Mend the disk, and run this again."
        try:
            restored = restore.run()
        except RankUnreachable as error:
            return None, [f"NO SERVER ANSWERS. {error} {trying}", *restore.failures]
        except (DeployError, OSError) as error:
            return None, [f"{old} was not restored, as its port may be in use. {trying} {error}", *restore.failures]
        if restored is None:
            return None, [f"NO SERVER ANSWERS. {trying}", *restore.failures]
        ending = "is back and answers" if restored.place == old.id else f"answers, in place of {old}"
        key = (old if restored.release.adopted else restored.release).endpoint.api_key
        changes = client_changes(old, restored.release, key)
        return restored, [" ".join([f"{restored.release} {ending}.", *changes]), *restore.failures]

    def _end(self, report: Outcome) -> Outcome:
        self._end_held()
        settled = self._instance.state().pending is None
        try:
            if settled:
                return_to_service(self._instance)
        except (DeployError, OSError) as error:
            trying = " The guard keeps trying." if self._instance.out_of_service.exists() else ""
            problem = f"{report.serving} answers, but is not back in service. {error}{trying}"
            report = replace(report, failed=True, msg="\n".join(filter(None, (report.msg, problem))))
        phases = self._instance.progress.phases()
        report = replace(report, phases=phases, benchmark=self._benchmark, started_early=self._started_early)
        self._tell(report)
        if settled and not self._instance.is_due_back():
            # A guard that is left finds nothing pending, and releases itself.
            with if_possible():
                self._guard.release()
        if settled:
            with if_possible():
                set_space_aside(self._instance)
            # The head's record has decided. A follower that misses this is told by the head's watcher.
            with if_possible():
                settle_followers(self._instance)
        return report

    def _outage(self) -> float | None:
        stopped_at = self._pending.stopped_at
        return round(self._healthy_at - stopped_at, 2) if self._healthy_at and stopped_at else None

    def _record(self, **progress: Any) -> None:
        self._pending = replace(self._pending, **progress)
        self._instance.save_state(replace(self._instance.state(), pending=self._pending))

    def _tell(self, report: Outcome) -> None:
        self._instance.history.add(self._order.action, self._by, self._order.attempt, report)
