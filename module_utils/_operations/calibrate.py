"""Calibrating on a host, beside the server that is running there."""

from __future__ import annotations

import shutil
from collections.abc import Mapping

from .._core.errors import DeployError
from .._core.files import Json, make_folder, waiting_turn, write_atomically
from .._core.secrets import redact
from .._core.settings import Settings
from .._records.instance import Instance
from .._runtime.calibration import Calibrator, Question
from .locate import target_in_place
from .survey import survey


def measure_here(settings: Settings, question: Question, models: Json, python: str, sources: Mapping[str, str]) -> Json:
    instance = Instance.of(settings)
    layout, files, target = instance.layout, models["drafter"]["files"], models["target"]["path"]
    old = survey(instance, settings).old
    served = target_in_place({"target": None}, old, layout.memo(read_only=True))
    server = old.endpoint if old and served and served.path == target and old.endpoint.healthy() else None

    def measure() -> Json:
        make_folder(instance.folder)
        instance.progress.clear()
        # Two instances at once would each count on the same spare memory.
        with waiting_turn(layout.memo().folder / "calibration.lock"):
            try:
                for name, text in sources.items():
                    write_atomically(layout.calibration / "_calibration" / name, text.encode())
                calibrator = Calibrator(python, layout.calibration, layout.calibration, server, instance.progress.post)
                return calibrator.measure(question, files, target)
            except DeployError as error:
                raise DeployError(redact(str(error), old.secrets() if old else ())) from None
            finally:
                # The hidden states take gigabytes, and the result is what is kept.
                shutil.rmtree(layout.calibration, ignore_errors=True)

    # Another model may have been put in the same folder.
    model = [models["target"][name] for name in ("path", "config", "mib")]
    asked = ["calibration", models["drafter"]["checksums"], model, vars(question)]
    return layout.memo().recall(asked, measure, keep=lambda result: result["fits"])
