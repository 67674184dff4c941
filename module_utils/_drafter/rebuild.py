"""Taking each field of a drafter's config from the best evidence, and recording which that was."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from .._core.errors import DeployError
from .._core.files import Json
from .._models.model_config import SLIDING
from .causality import settle_causality
from .checks import check_fields
from .conventions import conventions
from .evidence import Evidence, Field, Rebuilt, weigh
from .geometry import DFLASH, DFLASH2, Geometry, measure
from .kept import keep
from .known import Identity, recognise
from .layouts import plain_tensors
from .measured import STARTING_POINT, uncertain
from .overrides import overridden, stray_overrides
from .published import UNSET_UNLESS_GIVEN
from .spelling import HOLDS_GUESSES, canonical, is_drafter_config, merged, nested, other_spellings
from .target import TargetModel
from .validation import ON_HUB, SHIPPED, Validator
from .vendors import VendorsDrafter, architecture_of
from .window import settle_window


@dataclass(frozen=True)
class Sources:
    """Everything that may know a field, besides the tensors and the target."""

    overrides: Json = field(default_factory=dict)
    shipped: Json | None = None
    hub: Json | None = None
    sibling: Json | None = None
    table: Sequence[Json] = ()
    identity: Identity | None = None
    # Set for a drafter that is calibrated: to what was measured, or before that to nothing.
    measured: Sequence[Evidence] | None = None


def rebuild(tensors: Json, target_facts: Json, sources: Sources) -> Rebuilt:
    if vendors := VendorsDrafter.of(sources.shipped, tensors):
        return keep(vendors, SHIPPED, sources.overrides, TargetModel.from_facts(target_facts))
    if not is_drafter_config(sources.shipped or {}):
        # The hub's config may be for other weights. Our rules then say what is wrong.
        with contextlib.suppress(DeployError):
            if vendors := VendorsDrafter.of(sources.hub, tensors):
                return keep(vendors, ON_HUB, sources.overrides, TargetModel.from_facts(target_facts))
    return _by_our_rules(tensors, target_facts, sources)


def _by_our_rules(tensors: Json, target_facts: Json, sources: Sources) -> Rebuilt:
    description = _description(sources)
    drafter, target = measure(plain_tensors(tensors), description), TargetModel.from_facts(target_facts)
    validator = Validator(drafter, target, target.layers_read_by(drafter, description.get("target_hidden_size")))
    override = validator.override(sources.overrides)
    published = [*validator.shipped(sources.shipped), *validator.hub(sources.hub)]
    match = recognise(sources.table, drafter, target, sources.identity) if sources.identity else None
    others = [
        *(sources.measured or ()),
        *published,
        *validator.proven(),
        *validator.known(match, override, published),
        *validator.sibling(sources.sibling),
        *conventions(drafter, target, validator.ids),
        *([] if sources.measured is None else [STARTING_POINT]),
    ]
    # Whatever is certain outranks every guess, even one that was saved beside the weights.
    strongest_first = settle_causality([override, *sorted(others, key=lambda evidence: evidence.guess)])
    without_override = weigh(strongest_first[1:])
    fields = overridden(without_override, override)
    check_fields(fields, target)
    fields.update(settle_window(fields, strongest_first, drafter.layers))
    notes = [*validator.notes, *stray_overrides(override, without_override), *_warnings(fields, drafter)]
    if is_drafter_config(own := sources.shipped or {}) and architecture_of(own) not in ("", DFLASH, DFLASH2):
        notes.append(
            f"Its config says {architecture_of(own)}. By its tensors, it runs as {drafter.fields['architectures'][0]}."
        )
    shown = _tidied(fields, drafter)
    written = {name: each for name, each in shown.items() if not _is_unset(name, each)}
    guessed = sorted(name.rpartition(".")[2] for name, each in written.items() if each.guess)
    added = {**other_spellings(sources.overrides), **({HOLDS_GUESSES: guessed} if guessed else {})}
    config = merged(nested({name: each.value for name, each in written.items()}), added)
    from_anchor = bool(config["dflash_config"].get("sample_from_anchor"))
    return Rebuilt(config, shown, notes, guessed, from_anchor, uncertain(fields))


def _description(sources: Sources) -> Json:
    """Return what is said of the drafter, before any of it is checked. Some tensors cannot be read without it."""
    published = (config for config in (sources.shipped, sources.hub) if config and is_drafter_config(config))
    return merged(canonical(next(published, {})), canonical(sources.overrides))


def _warnings(fields: dict[str, Field], drafter: Geometry) -> list[str]:
    warnings = []
    if drafter.quantised:
        warnings.append("The drafter is quantised. Such copies are reported to lose most of their acceptance.")
    if (from_anchor := fields.get("dflash_config.sample_from_anchor")) and from_anchor.value:
        warnings.append("The drafter has sample_from_anchor, which vLLM 0.32 refuses to start with.")
    return warnings


def _is_unset(name: str, field: Field) -> bool:
    return name in UNSET_UNLESS_GIVEN and field.value is None


def _tidied(fields: dict[str, Field], drafter: Geometry) -> dict[str, Field]:
    """Put what the tensors prove first and DFlash's own settings last, and leave out what is unset."""
    first = ["architectures", "model_type", *(name for name in drafter.fields if "." not in name)]
    order = dict.fromkeys([*first, *sorted(fields, key=lambda name: ("." in name, name))])
    unset = {name for name, each in fields.items() if _is_unset(name, each)}
    # Left unset, this makes sliding layers causal. Published drafters differ there, so the guess is shown.
    if "is_causal" in unset and fields["is_causal"].guess and SLIDING in fields["layer_types"].value:
        unset.remove("is_causal")
    return {name: fields[name] for name in order if name not in unset}
