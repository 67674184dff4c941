"""Calibrating on a host, beside the server that is running there."""

from __future__ import annotations

import functools
import os
import shutil
from dataclasses import dataclass, replace

from .._core.errors import DeployError
from .._core.files import Json, make_folder, waiting_turn, write_atomically
from .._core.secrets import redact
from .._core.settings import Settings
from .._core.transfer import Model
from .._planning.plan import Placement
from .._records.container_run import ContainerRun
from .._records.instance import Instance
from .._runtime.calibration import Calibrator, Question
from .._runtime.image import ImageRuntime
from .locate import target_in_place
from .placement import Placer
from .survey import survey


@dataclass(frozen=True)
class CalibrationJob:
    question: Question
    drafter: Model
    target: Model
    # vLLM's interpreter, or the id of its image.
    python: str
    # The files of plugin_utils/_calibration, by name.
    sources: dict[str, str]


def calibrate(settings: Settings, job: CalibrationJob, check_mode: bool) -> Json:
    instance = Instance.of(settings)
    layout, target = instance.layout, job.target
    found = survey(instance, settings)
    old = found.predecessor
    served = target_in_place(replace(settings, target=None), old, layout.memo(read_only=True))
    server = old.endpoint if old and served and served.path == target.path and old.endpoint.healthy() else None
    account = old.launch.account if old and old.launch.account.uid != os.geteuid() else None

    def measure() -> Json:
        make_folder(instance.folder)
        instance.progress.clear()
        # Two instances at once would each count on the same spare memory.
        with waiting_turn(layout.memo().folder / "calibration.lock"):
            try:
                for name, text in job.sources.items():
                    write_atomically(layout.calibration / "_calibration" / name, text.encode())
                calibrator = Calibrator(
                    job.python, layout.calibration, layout.calibration, server, instance.progress.post, account
                )
                if settings.vllm_image:
                    calibrator = _in_image(calibrator, Placer(instance, found, settings, "", job.python, False), job)
                return calibrator.measure(job.question, job.drafter.files, target.path)
            except DeployError as error:
                raise DeployError(redact(str(error), old.secrets() if old else ())) from None
            finally:
                # The hidden states take gigabytes, and the result is what is kept.
                shutil.rmtree(layout.calibration, ignore_errors=True)

    # Another model may have been put in the same folder.
    asked = ["calibration", job.drafter.checksums, [target.path, target.config, target.mib], vars(job.question)]
    return {"result": layout.memo().recall(asked, measure, keep=lambda result: result["fits"])}


def _in_image(calibrator: Calibrator, placer: Placer, job: CalibrationJob) -> Calibrator:
    def run_of(placement: Placement, gpu: str) -> ContainerRun:
        env = {"HOME": placement.home, "USER": placement.account.name}
        launch = placement.launch([], env, placement.home, placement.account)
        return ContainerRun(launch, [gpu] * bool(gpu), [job.target.path, *job.drafter.files.values()])

    any_gpu = next((str(gpu.uuid) for gpu in placer.found.gpus if not gpu.mig), "")
    image = placer.tried(placer.untried_image(), lambda placement: run_of(placement, any_gpu))
    container_on = functools.partial(run_of, placer.in_image(image))
    if (python := ImageRuntime(container_on("")).interpreter) is None:
        raise DeployError(
            f"dflash_calibrate needs vLLM's own Python, and the entry point of {image.name} does not lead to it. "
            "Run `dflash-deploy calibrate` yourself."
        )
    return replace(calibrator, python=python, account=image.user, container_on=container_on)
