"""Refusing a config that vLLM would fail on, or worse, load."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any

from .._core.errors import DeployError
from .._core.files import Json
from .evidence import FULL, LAYER_IDS, MASK_ID, SLIDING, Field
from .geometry import Geometry
from .spelling import nested
from .target import TargetModel

# A copy in another precision is still the same drafter, and vLLM runs it in the target's.
_MAY_DIFFER = ("dtype",)


def how_to_set(name: str) -> str:
    setting = json.dumps(nested({name: "VALUE"})).replace('"', "")
    return f"dflash_drafter_config: {setting} (or --set {name}=VALUE)"


def contradiction(values: Json, drafter: Geometry, ids: int) -> str | None:
    """Say how these config values disagree with the tensors, if they do."""
    for name, proven in drafter.fields.items():
        if name in values and name not in _MAY_DIFFER and values[name] != proven:
            return f"{name} is {json.dumps(values[name])}, but the tensors say {json.dumps(proven)}"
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
        if values.get(name, value) != value:
            return f"its {name} is {json.dumps(values[name])}, where this target needs {value}"
    return None


def _whole(low: int, high: float = math.inf) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and low <= value <= high


def _positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _list_of(is_valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_valid, value))


def check_fields(fields: dict[str, Field], target: TargetModel) -> None:
    for name, what in ((MASK_ID, "mask token"), ("rope_theta", "rope theta")):
        if name not in fields:
            raise DeployError(
                f"No rule gives this drafter's {what} ({name}) for {target.name}, and a wrong one would lose the "
                f"speed-up in silence. Ask whoever trained it, and set {how_to_set(name)}."
            )
    is_layer_list = _list_of(_whole(0, target.layers - 1))
    switch = (lambda value: value is None or isinstance(value, bool), "true or false")
    rules: dict[str, tuple[Callable[[Any], bool], str]] = {
        LAYER_IDS: (
            lambda ids: is_layer_list(ids) and ids == sorted(set(ids)),
            f"a rising list of the target's layers, in the range 0 to {target.layers - 1}",
        ),
        MASK_ID: (_whole(0, target.vocab_size - 1), f"a token id in the range 0 to {target.vocab_size - 1}"),
        "block_size": (_whole(2, 1024), "a whole number from 2 to 1024"),
        "rope_theta": (_positive, "a positive number"),
        "rope_scaling": (lambda value: value is None or isinstance(value, dict), "a dict or null"),
        "rms_norm_eps": (_positive, "a positive number"),
        "max_position_embeddings": (_whole(1), "a positive whole number"),
        "layer_types": (_list_of(lambda kind: kind in (FULL, SLIDING)), f"a list of {FULL} and {SLIDING}"),
        "sliding_window": (
            lambda value: value is None or _whole(1)(value),
            "a positive whole number or null",
        ),
        "dflash_config.selector_top_k": (_whole(1), "a positive whole number"),
        "hidden_act": (lambda value: isinstance(value, str), "the name of an activation"),
        "dflash_config": (lambda value: False, "a dict"),
        **dict.fromkeys(("use_sliding_window", "is_causal", "dflash_config.causal"), switch),
    }
    for name, (is_valid, expected) in rules.items():
        if name in fields and not is_valid(fields[name].value):
            raise DeployError(
                f"The drafter's {name} is {json.dumps(fields[name].value)} (from: {fields[name].source}), but it "
                f"must be {expected}. Check that the drafter is for {target.name}, or set {how_to_set(name)}."
            )
