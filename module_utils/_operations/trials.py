"""Where a launch can be tried without touching the live server, and holding a deploy's to the gate there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from .._core.arguments import Caller
from .._core.errors import DeployError
from .._core.settings import Settings
from .._cutover.cutover import Trials
from .._cutover.excerpt import log_excerpt
from .._cutover.stopping import stop_failed_server
from .._gate.verify import await_health, judge, measure
from .._gate.vram import is_idle, used_by_uuid
from .._gpus.nvidia import Gpu
from .._records.instance import Instance
from .._records.release import Release
from .._records.state import Baseline, Gate
from .._records.survey import Survey
from .._services.trial import Trial
from .switching import rotation_of

# Each names an address or a peer that the live server has too.
_EXCLUSIVE = ("uds", "kv-transfer-config", "kv-events-config", "nnodes", "data-parallel-address")


def spare_gpus(instance: Instance, found: Survey, release: Release, settings: Settings) -> list[Gpu] | None:
    """Return as many idle GPUs as the release takes, of the same model, or None. On the CPU that is an empty list."""
    if settings.use_spare_gpus is False or any(name.partition(".")[0] in _EXCLUSIVE for name in release.options):
        return None
    own = [gpu for gpu in found.gpus if gpu.uuid in release.footprint.gpus]
    if not release.footprint.gpus:
        return [] if settings.use_spare_gpus else None
    # A server that is restarting holds no memory for a while.
    servers = [None if instance.state().stopped else found.old, *(each.serving() for each in instance.neighbours())]
    taken = {uuid for server in servers if server for uuid in server.footprint.gpus}
    models = {(gpu.name, gpu.total_mib) for gpu in own}
    spare = [
        gpu for gpu in found.gpus if gpu.uuid not in taken and is_idle(gpu) and {(gpu.name, gpu.total_mib)} == models
    ]
    spare = sorted(spare, key=lambda gpu: gpu not in own)[: len(release.footprint.gpus)]
    return spare if len(spare) == len(release.footprint.gpus) else None


def in_words(spare: Sequence[Gpu]) -> str:
    return f"GPU{'s' * (len(spare) > 1)} {', '.join(str(gpu.index) for gpu in spare)}" if spare else "the CPU"


@contextlib.contextmanager
def on_trial(instance: Instance, release: Release, spare: Sequence[Gpu]) -> Iterator[Trial]:
    trial = Trial(instance, release, [str(gpu.uuid) for gpu in spare])
    try:
        yield trial
    finally:
        stop_failed_server(trial)


def trial_before_deploy(
    instance: Instance, release: Release, spare: Sequence[Gpu], settings: Settings, baseline: Baseline, caller: Caller
) -> Trials:
    gate = Gate.of(settings)

    def run(stopped_at: float | None) -> None:
        instance.progress.post(f"Trying it on {in_words(spare)}")
        idle_mib = used_by_uuid() if spare else {}
        with on_trial(instance, release, spare) as trial:
            try:
                await_health(trial, main := trial.start(settings.start_timeout), settings.start_timeout)
                judge(trial, main, gate, measure(trial, gate), baseline, idle_mib)
            except DeployError as error:
                error.args = (f"It was tried first, on {in_words(spare)}. {error}{log_excerpt(trial)}",)
                raise
        # The balancers' other backends may have failed meanwhile.
        rotation_of(instance, instance.current(), release, settings, caller.batch)

    return Trials(run, is_beside=True)
