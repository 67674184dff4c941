"""Gathering the evidence that only the controller can reach, for the playbooks and the command line alike."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from ...module_utils._drafter.evidence import Rebuilt
from ...module_utils._drafter.known import Identity
from ...module_utils._drafter.measured import as_evidence, check_fit
from ...module_utils._drafter.published import is_whole
from ...module_utils._drafter.rebuild import Sources, rebuild
from ...module_utils._drafter.spelling import HOLDS_GUESSES
from ...module_utils._models.documents import read_document
from ...module_utils._models.hub_cache import looks_like_hub_id
from .._controller.paths import ROLES
from .._transfer import hub

TEMPLATE = ROLES / "drafter/templates/config.json.j2"

# Takes the rebuilt config, and returns a calibration's result if there is one.
Measure = Callable[[Rebuilt], Json | None]


@dataclass(frozen=True)
class Hints:
    """What the operator has said about the drafter."""

    overrides: Json = field(default_factory=dict)
    sibling: str | None = None
    use_table: bool = True


def known_drafters() -> list[Json]:
    text = (ROLES / "drafter/files/known_drafters.yml").read_text()
    return list(yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def rebuild_config(
    tensors: Json, drafter_facts: Json, target_facts: Json, identity: Identity, hints: Hints, measure: Measure | None
) -> Rebuilt:
    notes = list(drafter_facts["notes"])
    shipped, from_hub = drafter_facts["config"], None
    is_settled = shipped and is_whole(shipped) and not shipped.get(HOLDS_GUESSES)
    if identity.repo and not is_settled:
        try:
            from_hub = hub.fetch_config(identity.repo)
        except DeployError as error:
            notes.append(f"{error} Its config is rebuilt without it.")
    sources = Sources(
        overrides=hints.overrides,
        shipped=shipped,
        hub=from_hub,
        sibling=_sibling_config(hints.sibling) if hints.sibling else None,
        table=known_drafters() if hints.use_table else (),
        identity=identity,
        measured=() if measure else None,
    )
    rebuilt = rebuild(tensors, target_facts, sources)
    if measure and (result := measure(rebuilt)):
        check_fit(result, target_facts["name"])
        rebuilt = rebuild(tensors, target_facts, replace(sources, measured=as_evidence(result, rebuilt.fields)))
        rebuilt = replace(rebuilt, calibration=result)
    return replace(rebuilt, notes=[*notes, *rebuilt.notes])


def _sibling_config(source: str) -> Json:
    path = Path(os.path.expanduser(source))
    if not path.exists() and looks_like_hub_id(source):
        return hub.fetch_config(source)
    return read_document(path / "config.json" if path.is_dir() else path)
