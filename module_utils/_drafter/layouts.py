"""Bringing a checkpoint's tensors to DFlash's own names, and saying what it is when it is no DFlash drafter."""

import re
from collections.abc import Collection

from .._core.errors import DeployError
from .._core.files import Json

_ROOTS = r"layers\.\d+\.|candidate_selector\.|(fc|hidden_norm|norm|embed_tokens|lm_head)\.|(d2t|t2d)$"
_PREFIX = re.compile(rf"([^.]+\.)*?(?={_ROOTS})")
_FIX = "Name the DFlash drafter that was trained for your target."
# Other names that vLLM's DFlash model takes. The first two are Muse Glimmer's.
_MAPPED = {"encoder.fc.": "fc.", "encoder.output_norm_enc.": "hidden_norm.", "midlayer.": "layers.0."}
_OTHER_NAME = re.compile(rf"\b({'|'.join(map(re.escape, _MAPPED))})")


def mapped_name(name: str) -> str:
    return _OTHER_NAME.sub(lambda match: _MAPPED[match[0]], name)


def plain_name(name: str) -> str:
    """Also drop a prefix such as `model.`, which training frameworks add and vLLM fails on."""
    name = mapped_name(name)
    prefix = _PREFIX.match(name)
    return name[prefix.end() :] if prefix else name


def plain_tensors(tensors: Json) -> Json:
    refuse_other_models(tensors)
    plain: Json = {}
    for name, tensor in tensors.items():
        if plain.setdefault(plain_name(name), tensor) is not tensor:
            raise DeployError(f"The weights hold {plain_name(name)} twice, under different prefixes. {_FIX}")
    return plain


def refuse_other_models(names: Collection[str], by_what_it_lacks: bool = True) -> None:
    """A drafter of an unknown layout may lack any of DFlash's names."""
    plain = {plain_name(name) for name in names}

    def has(part: str) -> bool:
        return any(part in name for name in plain)

    if has("lora_"):
        kind = "a LoRA adapter"
    elif "layers.0.hidden_norm.weight" in plain:
        kind = "an EAGLE head"
    elif "hidden_norm.weight" in plain or not by_what_it_lacks:
        return
    elif "fc.weight" not in plain or any(name.startswith("mtp.") for name in names):
        if has("markov_head."):
            raise DeployError("The weights are a DSpark drafter's. Put its own config.json beside them.")
        kind = "a whole model, or a part of one" if has("embed") or has("layers.") else "some other kind of model"
    elif "layers.0.input_layernorm.weight" not in plain:
        kind = "an EAGLE head"
    else:
        return
    raise DeployError(f"The weights are no DFlash drafter, but {kind}. {_FIX}")
