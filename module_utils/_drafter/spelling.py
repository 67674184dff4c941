"""Drafter configs come in several layouts. Here they become one flat dict, and go back to one nested."""

import re

from .._core.files import Json
from .evidence import CAUSAL, LAYER_IDS, MASK_ID

_ALSO_AT_TOP_LEVEL = ("conv_kernel_size", "conv_group_size", "selector_rank", "selector_top_k", "sample_from_anchor")
_ALIASES = {
    "mask_token_id": MASK_ID,
    "target_layer_ids": LAYER_IDS,
    "dflash_config.block_size": "block_size",
    "dflash_config.swa_window_size": "sliding_window",
    "torch_dtype": "dtype",
    "add_swa_attention_sink_bias": "dflash_config.attention_sink_bias",
    **{name: f"dflash_config.{name}" for name in _ALSO_AT_TOP_LEVEL},
}
_DRAFTERS = re.compile("DFlash|DSpark|DSpine|LiLiCorr|XPress|MuseGlimmerAssistant")
_EXPONENT_FORM = re.compile(r"\d+(\.\d*)?[eE][-+]?\d+")
# Marks a rebuilt config. Saved beside the weights, it would otherwise pass for the published one.
HOLDS_GUESSES = "dflash_deploy_guessed"
# These name code that is not staged, or would send vLLM down its path for the speculators layout.
_DROPPED = ("auto_map", "speculators_config", "speculators_model_type", "speculators_version", "max_anchors")


def is_drafter_config(config: Json) -> bool:
    marks = ("dflash_config", "aux_hidden_state_layer_ids", "target_layer_ids", "num_target_layers")
    return any(mark in config for mark in marks) or bool(_DRAFTERS.search(str(config.get("architectures"))))


def canonical(config: Json) -> Json:
    """Where a config says one thing twice, keep what vLLM would read. Bad values stay, for the checks to refuse."""
    flat = {name: value for name, value in _from_speculators(config).items() if name not in (*_DROPPED, HOLDS_GUESSES)}
    if isinstance(flat.get("dflash_config"), dict):
        flat.update({f"dflash_config.{name}": value for name, value in flat.pop("dflash_config").items()})
    if flat.get("dflash_config.swa_window_size") and flat.get("use_sliding_window") is False:
        # The switch governs only the top-level window.
        del flat["use_sliding_window"]
    for alias, name in _ALIASES.items():
        if alias in flat:
            value = flat.pop(alias)
            if name not in flat or (alias.startswith("dflash_config.") and value is not None):
                flat[name] = value
    _move_layer_ids(flat)
    _move_rope(flat)
    for name in ("rope_theta", "rms_norm_eps"):
        # YAML reads 1e7 and 1e-6 as text.
        if isinstance(flat.get(name), str) and _EXPONENT_FORM.fullmatch(flat[name]):
            flat[name] = float(flat[name])
    nullable = ("draft_vocab_size", "target_hidden_size")
    return {name: value for name, value in flat.items() if value is not None or name not in nullable}


def _from_speculators(config: Json) -> Json:
    flat = dict(config)
    if isinstance(layer := flat.get("transformer_layer_config"), dict):
        flat = {**layer, **flat}
        # Its model_type names the layers' family, where vLLM's DFlash model wants qwen3.
        for name in ("transformer_layer_config", "model_type", "architectures"):
            flat.pop(name, None)
        if flat.get("layer_types"):
            # In this layout vLLM goes by the layer types alone.
            flat.pop("use_sliding_window", None)
    if (non_causal := flat.pop("sliding_window_non_causal", None)) is not None:
        flat[CAUSAL] = not non_causal if isinstance(non_causal, bool) else non_causal
    return flat


def _move_layer_ids(flat: Json) -> None:
    """Two other spellings count the embeddings as layer 0. vLLM puts one before ours, and one after."""
    weaker, stronger = (flat.pop(f"{prefix}aux_hidden_state_layer_ids", None) for prefix in ("", "eagle_"))
    ids = stronger or (None if flat.get(LAYER_IDS) else weaker)
    if ids is not None:
        are_numbers = isinstance(ids, list) and all(type(each) is int for each in ids)
        flat[LAYER_IDS] = [each - 1 for each in ids] if are_numbers else ids


def _move_rope(flat: Json) -> None:
    """Transformers takes rope_scaling before rope_parameters, and a theta inside either before one outside."""
    parameters = flat.pop("rope_parameters", None)
    rope = flat.get("rope_scaling") or parameters
    if not isinstance(rope, dict):
        flat.update({} if rope is None else {"rope_scaling": rope})
        return
    scaling = dict(rope)
    if "rope_theta" in scaling:
        flat["rope_theta"] = scaling.pop("rope_theta")
    flat.pop("rope_scaling", None)
    if scaling:
        flat["rope_scaling"] = None if all(value == "default" for value in scaling.values()) else scaling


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
