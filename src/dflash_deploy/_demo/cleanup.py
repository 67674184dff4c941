"""Leaving no process behind, however this run or the one before it ended."""

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import make_folder
from ansible_collections.dflash.deploy.plugins.module_utils._core.signals import handling, undisturbed
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import all_processes, kill_tree
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Release
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for

# Whatever the demo starts inherits this variable, and so can be found even after the demo was killed.
MARK = "DFLASH_DEMO_CACHE"


@contextlib.contextmanager
def leaving_nothing_running(cache: Path, instance: Instance) -> Iterator[None]:
    with _only_demo(cache), _exiting_on_signals():
        _end_processes(cache, instance)
        os.environ[MARK] = str(cache)
        try:
            yield
        finally:
            with undisturbed():
                del os.environ[MARK]
                _end_processes(cache, instance)


@contextlib.contextmanager
def _only_demo(cache: Path) -> Iterator[None]:
    make_folder(cache)
    with (cache / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise DeployError(f"Another demo is running in {cache}. Wait for it to end.") from None
        yield


def _exiting_on_signals() -> contextlib.AbstractContextManager[None]:
    """Unwind as for Ctrl-C, with an exception that no library's retry loop catches. nohup is respected."""
    fatal = [number for number in (signal.SIGHUP, signal.SIGTERM) if signal.getsignal(number) == signal.SIG_DFL]
    return handling(fatal, lambda received, frame: sys.exit(128 + received))


def _end_processes(cache: Path, instance: Instance) -> None:
    # This comes first, and is abrupt, because a cutover that is asked to stop starts the old server again.
    kill_tree(process for process in all_processes() if process.variable(MARK) == str(cache))
    # A deployed vLLM does not inherit the mark, and its orphans have no marked ancestor either.
    for release in _readable_releases(instance):
        service_for(instance, release).stop()


def _readable_releases(instance: Instance) -> list[Release]:
    """A damaged record must not block every later demo, each of which starts by deleting it."""
    try:
        return instance.releases()
    except DeployError:
        return []
