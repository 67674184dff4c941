"""Quantised drafters. Packed tensors hide their true shapes, so only a config can describe them."""

from __future__ import annotations

import re

from .._core.errors import DeployError
from .._core.files import Json
from .evidence import LAYER_IDS

FLOAT_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float32"}
_PACKED = ("weight", "weight_packed", "qweight")
# As compressed-tensors, FP8, AWQ, GPTQ and bitsandbytes name them.
_SCALES = ("weight_scale", "scale", "weight.", "SCB")
_LINEAR = re.compile(r"(fc|layers\.\d+\.\w+\.(\w+)_proj)\.(?!bias$)(.+)")


def is_quantised(tensors: Json) -> bool:
    linear = ((match, tensor) for name, tensor in tensors.items() if (match := _LINEAR.fullmatch(name)))
    return any(match[3] != "weight" or tensor["dtype"] not in FLOAT_DTYPES for match, tensor in linear)


def matrix_of(name: str) -> str:
    """Name the matrix that a packed tensor or a scale belongs to. Any other tensor keeps its name."""
    match = _LINEAR.fullmatch(name)
    return f"{match[1]}.weight" if match else name


def unpacked(tensors: Json, config: Json) -> Json:
    """Return the tensors with each packed matrix replaced by the one that the config describes."""
    sizes = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    described = all(type(config.get(name)) is int for name in sizes) and isinstance(config.get(LAYER_IDS), list)
    if not (described and config.get("quantization_config")):
        raise DeployError(
            "The drafter holds packed quantised weights, and no config describes them. Put its own config.json, "
            "with its quantization_config, beside the weights; or better, use the bfloat16 drafter."
        )
    check_scales(tensors)
    hidden, mlp, heads, key_heads, head = (config[name] for name in sizes)
    shapes: dict[str | None, list[int]] = {
        None: [hidden, len(config[LAYER_IDS]) * (config.get("target_hidden_size") or hidden)],
        "q": [heads * head, hidden],
        "o": [hidden, heads * head],
        "down": [hidden, mlp],
        **{name: [key_heads * head, hidden] for name in ("k", "v")},
        **{name: [mlp, hidden] for name in ("gate", "up")},
    }
    result = {}
    for name, tensor in tensors.items():
        match = _LINEAR.fullmatch(name)
        if not match or match[2] not in shapes or (match[3] == "weight" and tensor["dtype"] in FLOAT_DTYPES):
            result[name] = tensor
        elif match[3] in _PACKED:
            # An 8-bit float matrix keeps its true shape, and that outranks the config's word.
            shape = tensor["shape"] if tensor["dtype"].startswith("F8") else shapes[match[2]]
            result[f"{match[1]}.weight"] = {"dtype": "BF16", "shape": shape}
    return {name: tensor for name, tensor in result.items() if not name.endswith(("k_scale", "v_scale"))}


def check_scales(tensors: Json) -> None:
    parts: dict[str, set[str]] = {}
    for match in filter(None, map(_LINEAR.fullmatch, tensors)):
        parts.setdefault(match[1], set()).add(match[3])
    for matrix, names in parts.items():
        is_packed = any(name in _PACKED and tensors[f"{matrix}.{name}"]["dtype"] not in FLOAT_DTYPES for name in names)
        if is_packed and not any(name.startswith(_SCALES) for name in names):
            raise DeployError(
                f"The drafter lacks the scales of its quantised {matrix}. vLLM would load it in silence and draft "
                "badly. Get the complete weights."
            )
