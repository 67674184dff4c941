"""The guard itself. It acts only with the lock held, so never at the same time as a controller."""

import contextlib
import os
import signal
import time

from .._core.rotating import rotate
from .._cutover.cutover import resume, return_to_service
from .._cutover.guard import Guard
from .._host.processes import Process, boot_id
from .._records.history import GUARD, in_words
from .._records.instance import Instance
from .._records.lock import Busy

_POLL_INTERVAL = 0.5
_FIRST_RETRY = 15
_LONGEST_RETRY = 600
_LOG_BYTES = 1 << 20


def watch(instance: Instance) -> None:
    """Return when no cutover is pending and the host is in service. What fails is tried again, ever more rarely."""
    instance.state()
    Guard(instance).announce()
    pause = _FIRST_RETRY
    while True:
        rotate(instance.folder / "logs/guard.log", _LOG_BYTES)
        _wait_until_abandoned(instance)
        try:
            with instance.lock.held(GUARD):
                if _take_over(instance):
                    return
        except Busy:
            time.sleep(_POLL_INTERVAL)
            continue
        except Exception as error:
            # Without systemd nothing would start the guard again, and its log may be on the disk that is full.
            with contextlib.suppress(OSError):
                print(f"{type(error).__name__}: {error}", flush=True)
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_RETRY)


def _wait_until_abandoned(instance: Instance) -> None:
    last_seen = time.monotonic()
    while (pending := instance.state().pending) and pending.boot == boot_id():
        worker = Process.known_as(pending.worker)
        if worker and not _is_suspended(worker):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen >= pending.order.confirm_timeout:
            # A suspended worker holds the lock, and must not wake up to a host that has moved on.
            if worker:
                worker.signal(signal.SIGKILL)
            return
        time.sleep(_POLL_INTERVAL)


def _is_suspended(process: Process) -> bool:
    with contextlib.suppress(OSError):
        return process.status("State")[0] == "T"
    return False


def _take_over(instance: Instance) -> bool:
    """Say whether the guard's work is done."""
    pending = instance.state().pending
    if pending is None:
        # After a reboot the server is still loading, and a hook would send it requests.
        if instance.is_due_back() and (current := instance.current()) and not current.endpoint.healthy():
            return False
        return_to_service(instance)
        Guard(instance).release()
        return True
    os.environ["PATH"] = pending.path
    resume(instance, GUARD)
    with contextlib.suppress(OSError, IndexError):
        print(in_words(instance.history.entries()[-1]), flush=True)
    return instance.state().pending is None and not instance.is_due_back()
