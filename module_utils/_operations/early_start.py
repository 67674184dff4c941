"""Whether a release is of a kind that can be started early. The cutover decides the rest, from what it sees."""

from __future__ import annotations

import inspect

from .._core.files import write_atomically
from .._core.settings import Settings
from .._cutover.early_start import EarlyStart
from .._engines import early_start_script
from .._records.instance import Instance
from .._records.release import Release
from .._runtime.runtime import Runtime


def early_start_of(instance: Instance, release: Release | None, settings: Settings, action: str) -> EarlyStart:
    if not settings.early_start:
        return EarlyStart(obstacle="dflash_early_start is false")
    if release is None or release.adopted or action == "tune":
        return EarlyStart(obstacle="only a deploy, a restart or a rollback to a release of ours does that")
    if release.launch.image or release.rank[1] > 1:
        return EarlyStart(obstacle="it runs in a container" if release.launch.image else "it spans several hosts")
    runtime = Runtime.of(release.launch)
    if (python := runtime.interpreter) is None:
        return EarlyStart(obstacle=f"{release.launch.program} is a wrapper")
    try:
        write_atomically(instance.early_start_script, inspect.getsource(early_start_script).encode())
    except OSError as error:
        return EarlyStart(obstacle=f"{instance.early_start_script} cannot be written: {error.strerror}")
    return EarlyStart([python, *runtime.interpreter_flags])
