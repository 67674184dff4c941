"""Bringing a checkpoint's tensors to DFlash's own names, and saying what it is when it is no DFlash drafter."""

import re
from collections.abc import Collection

from .._core.errors import DeployError
from .._core.files import Json

_ROOTS = r"layers\.\d+\.|candidate_selector\.|(fc|hidden_norm|norm|embed_tokens|lm_head)\.|(d2t|t2d)$"
_PREFIX = re.compile(rf"([^.]+\.)*?(?={_ROOTS})")
_FIX = "Name the DFlash drafter that was trained for your target."


def plain_name(name: str) -> str:
    """Drop a prefix such as `model.`, which training frameworks add and vLLM fails on."""
    prefix = _PREFIX.match(name)
    return name[prefix.end() :] if prefix else name


def plain_tensors(tensors: Json) -> Json:
    _refuse_other_models(tensors)
    plain: Json = {}
    for name, tensor in tensors.items():
        if plain.setdefault(plain_name(name), tensor) is not tensor:
            raise DeployError(f"The weights hold {plain_name(name)} twice, under different prefixes. {_FIX}")
    return plain


def _refuse_other_models(names: Collection[str]) -> None:
    plain = {plain_name(name) for name in names}

    def has(part: str) -> bool:
        return any(part in name for name in plain)

    if has("lora_"):
        kind = "a LoRA adapter"
    elif any("midlayer." in name for name in names) or "layers.0.hidden_norm.weight" in plain:
        kind = "an EAGLE head"
    elif "hidden_norm.weight" in plain:
        return
    elif "fc.weight" not in plain or any(name.startswith("mtp.") for name in names):
        kind = "a whole model, or a part of one" if has("embed") or has("layers.") else "some other kind of model"
    elif "layers.0.input_layernorm.weight" not in plain:
        kind = "an EAGLE head"
    else:
        return
    raise DeployError(f"The weights are no DFlash drafter, but {kind}. {_FIX}")
