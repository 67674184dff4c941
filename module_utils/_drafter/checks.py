"""Refusing a config that vLLM would fail on, or worse, load."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Collection
from typing import Any

from .._core.errors import DeployError
from .._core.files import Json
from .._models.model_config import FULL, SLIDING
from .evidence import CAUSAL, LAYER_IDS, MASK_ID, USE_SWA, Field
from .geometry import Geometry
from .spelling import nested
from .target import TargetModel

# A copy in another precision is still the same drafter, and vLLM runs it in the target's.
_MAY_DIFFER = ("dtype",)
# These make vLLM expect tensors, and it runs on uninitialised memory if the file has none.
_NEEDING_TENSORS = ("dflash_config.attention_sink_bias", "dflash_config.selector_rank")


def how_to_set(name: str) -> str:
    setting = json.dumps(nested({name: "VALUE"})).replace('"', "")
    return f"dflash_drafter_config: {setting} (or --set {name}=VALUE)"


def _same(given: Any, actual: Any) -> bool:
    """Transformers takes neither 32.0 for 32 nor 0 for false."""
    return type(given) is type(actual) and bool(given == actual)


def contradiction(values: Json, drafter: Geometry, ids: int) -> str | None:
    """Say how these config values disagree with the tensors, if they do."""
    for name, proven in drafter.fields.items():
        if name in values and name not in _MAY_DIFFER and not _same(values[name], proven):
            return f"{name} is {json.dumps(values[name])}, but the tensors say {json.dumps(proven)}"
    for name in _NEEDING_TENSORS:
        if values.get(name) and name not in drafter.fields:
            return f"{name} is set, but the weights hold no tensors for it"
    if values.get("quantization_config") and not drafter.quantised:
        return "it has a quantization_config, but the tensors are not quantised"
    for name, length in ((LAYER_IDS, ids), ("layer_types", drafter.layers)):
        if isinstance(values.get(name), list) and len(values[name]) != length:
            return f"{name} has {len(values[name])} entries, but the tensors need {length}"
    return None


def other_target(values: Json, drafter: Geometry, target: TargetModel) -> str | None:
    """Say how these config values show that the drafter was made for another target, if they do."""
    actual = {"vocab_size": target.vocab_size, "num_target_layers": target.layers}
    actual["target_hidden_size"] = target.hidden_size
    actual["draft_vocab_size"] = drafter.fields.get("draft_vocab_size", target.vocab_size)
    for name, value in actual.items():
        if not _same(values.get(name, value), value):
            return f"its {name} is {json.dumps(values[name])}, where this target needs {value}"
    return None


def _whole(low: int, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _list_of(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_valid, value))


def _or_null(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: value is None or is_valid(value)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[a-z0-9_-]+", value))


def _is_scaling(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("rope_type", value.get("type")), str)


# What a value must satisfy, and the same in words.
_Rule = tuple[Callable[[Any], bool], str]
_SWITCHES = (
    *("use_sliding_window", USE_SWA, "is_causal", CAUSAL),
    *("is_neox_style", "tie_word_embeddings", "dflash_config.sample_from_anchor"),
)
_SCALES = ("final_logit_softcapping", "output_multiplier", "input_embedding_scale", "attention_value_scale")
_RULES: dict[str, _Rule] = {
    "dflash_config": (lambda value: False, "a dict"),
    "block_size": (_whole(2, 1024), "a whole number from 2 to 1024"),
    "rope_scaling": (_or_null(_is_scaling), "a dict with a rope_type, or null"),
    "layer_types": (_list_of(lambda kind: kind in (FULL, SLIDING)), f"a list of {FULL} and {SLIDING}"),
    "sliding_window": (_or_null(_whole(1)), "a positive whole number or null"),
    **dict.fromkeys(("rope_theta", "rms_norm_eps"), (_positive, "a positive number")),
    **dict.fromkeys(
        ("max_position_embeddings", "dflash_config.selector_top_k"), (_whole(1), "a positive whole number")
    ),
    **dict.fromkeys(("hidden_act", "model_type", "dtype"), (_is_name, "a name in lower case")),
    **dict.fromkeys(_SWITCHES, (_or_null(lambda value: isinstance(value, bool)), "true or false")),
    **{f"dflash_config.{name}": (_or_null(lambda value: type(value) in (int, float)), "a number") for name in _SCALES},
}
CHECKED_FIELDS = (*_RULES, *_NEEDING_TENSORS, LAYER_IDS, MASK_ID, "quantization_config", "target_hidden_size")


def target_rules(target: TargetModel, own_vocabulary: int = 0) -> dict[str, _Rule]:
    tokens = max(own_vocabulary, target.vocab_size)
    is_layer_list = _list_of(_whole(0, target.layers - 1))
    return {
        LAYER_IDS: (
            lambda ids: is_layer_list(ids) and ids == sorted(set(ids)),
            f"a rising list of the target's layers, in the range 0 to {target.layers - 1}",
        ),
        MASK_ID: (_whole(0, tokens - 1), f"a token id in the range 0 to {tokens - 1}"),
    }


def check_values(
    fields: dict[str, Field], target: TargetModel, names: Collection[str], own_vocabulary: int = 0
) -> None:
    """Check the named fields, and those that must suit the target."""
    for rules, advice in (
        ({name: _RULES[name] for name in names}, "Set"),
        (target_rules(target, own_vocabulary), f"Check that the drafter is for {target.name}, or set"),
    ):
        for name, (is_valid, expected) in rules.items():
            if name in fields and not is_valid(fields[name].value):
                raise DeployError(
                    f"The drafter's {name} is {json.dumps(fields[name].value)} (from: {fields[name].source}), "
                    f"but it must be {expected}. {advice} {how_to_set(name)}."
                )


def check_fields(fields: dict[str, Field], target: TargetModel) -> None:
    check_values(fields, target, _RULES)
    if MASK_ID not in fields:
        raise DeployError(
            f"No rule gives this drafter's mask token ({MASK_ID}) for {target.name}, and a wrong one would lose the "
            f"speed-up in silence. Ask whoever trained it, and set {how_to_set(MASK_ID)}. "
            "Or have it measured, with dflash_calibrate: true (or `dflash-deploy calibrate`)."
        )
