"""Ending a deploy at its first step, where no input and no staged file has changed since the last one."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from .._core.arguments import Staged
from .._core.errors import DeployError
from .._core.files import Json, read_record, short_digest, stamp, write_record
from .._core.results import StagedRelease
from .._core.serial import from_json, to_json
from .._core.settings import SecretSettings, Settings
from .._core.transfer import Model
from .._models.stamps import stamps_of
from .._records.instance import Instance
from .._records.survey import Survey
from .._runtime.managed import ManagedRuntime
from .._services.supervised import supervisor_library
from .deploy import confirm_unchanged
from .launch_checks import Tools
from .stage import stage_found


@dataclass(frozen=True)
class LastStaging:
    # A digest of the settings, of the operator's models and of our code.
    inputs: str
    # What the steps that are passed over would have told the summary and the report.
    notes: Json
    release: str
    staged: Staged
    files: str

    @classmethod
    def save(cls, settings: Settings, inputs: str, notes: Json, release: str, staged: Staged) -> None:
        instance = Instance.of(settings)
        with contextlib.suppress(DeployError, OSError):
            record = cls(inputs, notes, release, staged, _digest_of_files(instance, settings, staged))
            write_record(_file(instance), to_json(record))


def _file(instance: Instance) -> Path:
    return instance.folder / "last-staging.json"


def with_sources_on_host(inputs: str | None, settings: Settings, target: Model | None) -> str | None:
    """Add the operator's models on the host. This comes before any step reads them, so no change can be missed."""
    models = [("target", target and target.path), ("drafter", settings.drafter_remote_src and settings.drafter)]
    with contextlib.suppress(DeployError, OSError):
        return inputs and short_digest([inputs, [stamps_of(kind, Path(path)) for kind, path in models if path]])
    return None


def _digest_of_files(instance: Instance, settings: Settings, staged: Staged) -> str:
    models = [("target", staged.target), ("drafter", staged.drafter)]
    files = [Path(staged.vllm_command), *sorted(supervisor_library(instance.layout).rglob("*.py"))]
    is_installed = ManagedRuntime.pinned(instance.layout, settings.device, settings.vllm_version).installed
    stamps = [stamps_of(kind, Path(path)) for kind, path in models if path]
    return short_digest([stamps, list(map(stamp, files)), is_installed])


def plan_if_unchanged(
    instance: Instance, found: Survey, settings: Settings, secret: SecretSettings, manager: str, inputs: str
) -> tuple[StagedRelease, Json] | None:
    """Return the plan and the notes. At any doubt return None, and the later steps deal with it."""
    with contextlib.suppress(DeployError, OSError, KeyError, TypeError):
        last, old = from_json(LastStaging, read_record(_file(instance)) or {}), found.old
        is_alike = last.inputs == inputs and last.files == _digest_of_files(instance, settings, last.staged)
        if is_alike and old and old.id == last.release and old.endpoint.healthy():
            # The GPUs, the users and the server itself may have changed, so the launch is planned again.
            plan = stage_found(instance, found, settings, secret, last.staged, Tools(manager, {}), check_mode=True)
            if plan.outcome and not plan.changed and not plan.changes:
                return (plan, last.notes) if confirm_unchanged(instance, old, settings, check_mode=False) else None
    return None
