"""Drafter configs come in several layouts. Here they become one flat dict, and go back to one nested."""

from __future__ import annotations

from .._core.files import Json
from .evidence import LAYER_IDS, MASK_ID

_ALIASES = {
    "mask_token_id": MASK_ID,
    "target_layer_ids": LAYER_IDS,
    "dflash_config.block_size": "block_size",
    "dflash_config.swa_window_size": "sliding_window",
    "torch_dtype": "dtype",
    **{
        name: f"dflash_config.{name}"
        for name in (
            "conv_kernel_size",
            "conv_group_size",
            "selector_rank",
            "selector_top_k",
            "sample_from_anchor",
        )
    },
}
_IDS_PLUS_ONE = ("aux_hidden_state_layer_ids", "eagle_aux_hidden_state_layer_ids")
# These name code that is not staged, or would send vLLM down its path for the speculators layout.
_DROPPED = ("auto_map", "speculators_config", "speculators_model_type", "speculators_version", "max_anchors")


def is_drafter_config(config: Json) -> bool:
    marks = ("dflash_config", "aux_hidden_state_layer_ids", "target_layer_ids", "num_target_layers")
    return any(mark in config for mark in marks) or "DFlash" in str(config.get("architectures"))


def canonical(config: Json) -> Json:
    flat = {name: value for name, value in _from_speculators(config).items() if name not in _DROPPED}
    if isinstance(flat.get("dflash_config"), dict):
        flat.update({f"dflash_config.{name}": value for name, value in flat.pop("dflash_config").items()})
    for alias, name in _ALIASES.items():
        if alias in flat:
            value = flat.pop(alias)
            # Where a config has both, vLLM reads the one under dflash_config.
            if name not in flat or alias.startswith("dflash_config."):
                flat[name] = value
    for name in _IDS_PLUS_ONE:
        if isinstance(ids := flat.pop(name, None), list):
            flat[LAYER_IDS] = [each - 1 if type(each) is int else each for each in ids]
    if isinstance(rope := flat.pop("rope_parameters", None), dict):
        flat.update(_from_rope_parameters(rope))
    nullable = ("draft_vocab_size", "target_hidden_size")
    return {name: value for name, value in flat.items() if value is not None or name not in nullable}


def _from_speculators(config: Json) -> Json:
    layer = config.get("transformer_layer_config")
    if not isinstance(layer, dict):
        return dict(config)
    flat = {**layer, **config}
    # Its model_type names the layers' family, where vLLM's DFlash model wants qwen3.
    for name in ("transformer_layer_config", "model_type", "architectures"):
        flat.pop(name, None)
    causal = not flat.pop("sliding_window_non_causal", True)
    return {**flat, "dflash_config.causal": causal}


def _from_rope_parameters(rope: Json) -> Json:
    scaling = {name: value for name, value in rope.items() if name != "rope_theta"}
    theta = {"rope_theta": rope["rope_theta"]} if "rope_theta" in rope else {}
    if not scaling:
        return theta
    return {**theta, "rope_scaling": None if scaling == {"rope_type": "default"} else scaling}


def nested(flat: Json) -> Json:
    config: Json = {}
    for name, value in flat.items():
        group, dot, key = name.partition(".")
        if dot and group == "dflash_config":
            config.setdefault(group, {})[key] = value
        else:
            config[name] = value
    return config


def merged(base: Json, over: Json) -> Json:
    result = dict(base)
    for name, value in over.items():
        both_dicts = isinstance(value, dict) and isinstance(base.get(name), dict)
        result[name] = merged(base[name], value) if both_dicts else value
    return result


def other_spellings(config: Json) -> Json:
    """Return the entries that `canonical` renames, and that vLLM can be given under both names."""
    spellings = {name: config[name] for name in (*_ALIASES, "rope_parameters") if name in config}
    if isinstance(own := config.get("dflash_config"), dict):
        spellings["dflash_config"] = {name: own[name] for name in own if f"dflash_config.{name}" in _ALIASES}
    # Transformers would take these in place of the rebuilt ones, so they must be complete.
    rope = spellings.get("rope_parameters")
    if not (isinstance(rope, dict) and "rope_theta" in rope):
        spellings.pop("rope_parameters", None)
    return spellings
