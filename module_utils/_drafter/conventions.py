"""What published drafters usually do. Applied to any one drafter, each of these is a guess."""

from __future__ import annotations

from .._core.files import Json
from .._models.model_config import FULL, SLIDING
from .evidence import CAUSAL, LAYER_IDS, MASK_ID, Evidence
from .geometry import Geometry
from .target import TargetModel

USUAL_WINDOW = 2048
# A tokenizer family is known by its vocabulary's size, which fine-tunes and quantised copies keep.
_MASK_ID_BY_VOCABULARY = {
    128256: ("llama", 128002),
    151936: ("qwen3", 151669),
    163840: ("kimi", 163838),
    201088: ("gpt_oss", 200000),
    248320: ("qwen3", 248070),
    262144: ("gemma", 4),
    262208: ("gemma", 4),
}
# The Qwen3.5 drafters that read eight layers were trained later, with the first unused id.
_LATER_QWEN_MASK_ID = 248077


def evenly_spaced(count: int, layers: int) -> list[int]:
    if count == 1:
        return [layers // 2]
    first, last = (1, layers - 3) if count <= layers - 3 else (0, layers - 1)
    return [round(first + step * (last - first) / (count - 1)) for step in range(count)]


def sliding_but_last(layers: int) -> list[str]:
    return [SLIDING] * max(layers - 1, 1) + [FULL] * min(layers - 1, 1)


def conventions(drafter: Geometry, target: TargetModel, ids: int) -> list[Evidence]:
    values: Json = {
        LAYER_IDS: evenly_spaced(ids, target.layers),
        "block_size": _block_size(drafter, target),
        "hidden_act": "silu",
        # For a target that states none of these, vLLM's own defaults.
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000,
        "max_position_embeddings": 32768,
        "rope_scaling": None,
        **_window(drafter, target, ids),
    }
    if drafter.is_dflash2:
        values.update({"is_causal": False, "dflash_config.selector_top_k": 16})
    elif "draft_vocab_size" in drafter.fields:
        values.update({CAUSAL: False, "dflash_config.sample_from_anchor": False})
    else:
        values["is_causal"] = None
    evidence = [Evidence("target's value", _like_target(drafter, target), guess=True)]
    if (mask_id := _mask_id(target, ids)) is not None:
        values[MASK_ID] = mask_id
    elif target.mask_token_id is not None:
        evidence.append(Evidence("tokenizer's mask", {MASK_ID: target.mask_token_id}, guess=True))
    return [*evidence, Evidence("convention", values, guess=True)]


def _mask_id(target: TargetModel, ids: int) -> int | None:
    family, mask_id = _MASK_ID_BY_VOCABULARY.get(target.vocab_size, ("", None))
    # Qwen2 has Qwen3's vocabulary size, and no published drafter to go by.
    if not str(target.config.get("model_type", family)).startswith((family, "deepseek")):
        return None
    return _LATER_QWEN_MASK_ID if target.vocab_size == 248320 and ids == 8 else mask_id


def _block_size(drafter: Geometry, target: TargetModel) -> int:
    is_reduced = drafter.fields.get("draft_vocab_size", target.vocab_size) < target.vocab_size
    family, _ = _MASK_ID_BY_VOCABULARY.get(target.vocab_size, ("", None))
    return 8 if is_reduced or drafter.is_dflash2 or family in ("gpt_oss", "kimi") else 16


def _window(drafter: Geometry, target: TargetModel, ids: int) -> Json:
    is_gemma = str(target.config.get("model_type")).startswith("gemma")
    if drafter.is_dflash2:
        return {"layer_types": [SLIDING] * drafter.layers, "sliding_window": USUAL_WINDOW}
    if (drafter.layers, ids) == (6, 8):
        return {"layer_types": sliding_but_last(drafter.layers), "sliding_window": 4096}
    if is_gemma and not drafter.own_embeddings:
        return {"layer_types": sliding_but_last(drafter.layers), "sliding_window": USUAL_WINDOW}
    return {"layer_types": [FULL] * drafter.layers, "sliding_window": None}


def _like_target(drafter: Geometry, target: TargetModel) -> Json:
    """Never its partial rotary factor or its mrope settings: a drafter rotates whole heads, in one dimension."""
    rope = target.rope
    values = {
        "rope_theta": rope["rope_theta"],
        **{name: target.config.get(name) for name in ("rms_norm_eps", "max_position_embeddings")},
    }
    # Qwen's models are trained without YaRN: where one has it, its operator has added it since.
    is_qwen = str(target.config.get("model_type")).startswith("qwen")
    if rope.get("rope_type", rope.get("type")) == "yarn" and not is_qwen:
        foreign = ("rope_theta", "type", "partial_rotary_factor")
        kept = {name: value for name, value in rope.items() if name not in foreign and "mrope" not in name}
        values["rope_scaling"] = {**kept, "rope_type": "yarn"}
    if drafter.is_dflash2:
        logit_settings = ("final_logit_softcapping", "output_multiplier")
        values.update({f"dflash_config.{name}": target.config.get(name) for name in logit_settings})
    return {name: value for name, value in values.items() if value is not None}
