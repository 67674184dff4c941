"""Quantised drafters. Packed tensors hide their true shapes, so only a config can describe them."""

from __future__ import annotations

import re

from .._core.errors import DeployError
from .._core.files import Json
from .evidence import LAYER_IDS

FLOAT_DTYPES = {"BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float32"}
_LINEAR = re.compile(r"(fc|layers\.\d+\.\w+\.(\w+)_proj)\.(?!bias$)(.+)")


def is_quantised(tensors: Json) -> bool:
    linear = ((match, tensor) for name, tensor in tensors.items() if (match := _LINEAR.fullmatch(name)))
    return any(match[3] != "weight" or tensor["dtype"] not in FLOAT_DTYPES for match, tensor in linear)


def unpacked(tensors: Json, config: Json) -> Json:
    """Return the tensors with each packed matrix replaced by the one that the config describes."""
    sizes = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "head_dim")
    described = all(type(config.get(name)) is int for name in sizes) and isinstance(config.get(LAYER_IDS), list)
    if not (described and config.get("quantization_config")):
        raise DeployError(
            "The drafter holds packed quantised weights, and no config describes them. Put its own config.json, "
            "with its quantization_config, beside the weights; or better, use the bfloat16 drafter."
        )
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
        elif match[3] in ("weight", "weight_packed", "qweight"):
            result[f"{match[1]}.weight"] = {"dtype": "BF16", "shape": shapes[match[2]]}
    return {name: tensor for name, tensor in result.items() if not name.endswith(("k_scale", "v_scale"))}
