"""Deciding when a signal may end what we are doing."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterable, Iterator

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(Exception):
    """Neither a DeployError nor an OSError, so that no retry loop swallows it."""


@contextlib.contextmanager
def handling(numbers: Iterable[signal.Signals], handler: signal._HANDLER) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def undisturbed() -> contextlib.AbstractContextManager[None]:
    """Carry on through a lost ssh session or a second Ctrl-C. Unlike SIG_IGN, this is not inherited."""
    return handling((signal.SIGHUP, *_INTERRUPTIONS), lambda number, frame: None)


def interruptible() -> contextlib.AbstractContextManager[None]:
    def interrupt(number: int, frame: object) -> None:
        raise Interrupted(f"received {signal.Signals(number).name}")

    return handling(_INTERRUPTIONS, interrupt)
