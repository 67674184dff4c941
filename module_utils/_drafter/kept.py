"""Fitting a vendor's drafter to its target, with its own config kept whole."""

from __future__ import annotations

import json
from dataclasses import replace

from .._core.errors import DeployError
from .._core.files import Json
from .checks import check_values
from .evidence import LAYER_IDS, MASK_ID, Field, Rebuilt
from .spelling import canonical, merged, nested
from .target import TargetModel
from .vendors import VendorsDrafter

_USUAL_BLOCK = 16


def keep(drafter: VendorsDrafter, source: str, overrides: Json, target: TargetModel) -> Rebuilt:
    drafter = replace(drafter, config=merged(drafter.config, overrides))
    unchecked, values, given = drafter.check(), drafter.values, canonical(overrides)
    for name, value in given.items():
        if name in (LAYER_IDS, MASK_ID, "block_size", "rope_theta") and values.get(name) != value:
            raise DeployError(
                f"The override of {name} would have no effect, since vLLM reads {json.dumps(values.get(name))} from "
                "another field of the drafter's own config. Override it under the name that it has there."
            )
    fields = {name: Field(value, "override" if name in given else source, False) for name, value in values.items()}
    fields.setdefault("block_size", _block_size(drafter, source))
    _check_target(drafter, fields, target)
    unchecked += [f"{name}, which its config leaves out" for name in (LAYER_IDS, MASK_ID) if name not in values]
    return Rebuilt(
        _restated(drafter),
        fields,
        _notes(drafter, unchecked, target),
        guessed=["block_size"] if fields["block_size"].guess else [],
        samples_from_anchor=_samples_from_anchor(drafter),
        is_kept=True,
        prefix=drafter.prefix if drafter.is_on_dflash else "",
    )


def _block_size(drafter: VendorsDrafter, source: str) -> Field:
    values = drafter.values
    if size := values.get("xpress_block_size"):
        return Field(size, source, False)
    if type(steps := values.get("num_speculative_steps")) is int:
        return Field(steps + 1, source, False)
    return Field(_USUAL_BLOCK, "convention", guess=True)


def _samples_from_anchor(drafter: VendorsDrafter) -> bool:
    by_default = drafter.is_dspark and "transformer_layer_config" not in drafter.config
    return bool(drafter.values.get("dflash_config.sample_from_anchor", by_default))


def _check_target(drafter: VendorsDrafter, fields: dict[str, Field], target: TargetModel) -> None:
    values, width = drafter.values, drafter.width_of("fc.weight", 1)
    if values.get("target_hidden_size", target.hidden_size) != target.hidden_size:
        raise target.mismatch(f"it reads states of {values['target_hidden_size']}, not of {target.hidden_size}")
    # Its own table of embeddings may have rows that the target's lacks, for the mask.
    rows = drafter.width_of("embed_tokens.weight", 0) or 0
    check_values(fields, target, ("block_size", "dflash_config"), rows)
    if width and LAYER_IDS in values and width != (count := len(values[LAYER_IDS])) * target.hidden_size:
        raise DeployError(
            f"The drafter's fc.weight is {width} wide, but its config has it read {count} layers of {target.name}, "
            f"whose hidden size is {target.hidden_size}. Either it was made for another target, or the config is "
            "another drafter's. Get the drafter for this model, with its own config.json."
        )
    if drafter.is_on_dflash:
        target.check_mapped(drafter.width_of("lm_head.weight", 0) or target.vocab_size, "d2t" in drafter.tensors)


def _restated(drafter: VendorsDrafter) -> Json:
    """Say the layers and the mask again where vLLM looks first, and where the gate does."""
    config, values = drafter.config, drafter.values
    # vLLM counts dspark_target_layer_ids from 0 or from 1, by the model.
    names = (MASK_ID,) if config.get("dspark_target_layer_ids") else (MASK_ID, LAYER_IDS)
    return merged(config, {"dflash_config": {}, **nested({name: values[name] for name in names if name in values})})


def _notes(drafter: VendorsDrafter, unchecked: list[str], target: TargetModel) -> list[str]:
    method = " vLLM runs it with the speculative method dspark." if drafter.is_dspark else ""
    notes = [f"This is {drafter.kind}, so its own config is kept whole.{method}", drafter.caveat(unchecked)]
    if (stated := drafter.values.get("vocab_size", target.vocab_size)) != target.vocab_size:
        notes.append(
            f"Its vocab_size is {stated}, and the target's is {target.vocab_size}. Check that they are a pair."
        )
    return notes
