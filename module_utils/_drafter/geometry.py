"""What a drafter's tensors prove, and whether they are a whole DFlash drafter at all."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .quantised import FLOAT_DTYPES, is_quantised, matrix_of, unpacked

Shapes = dict[str, list[int]]
DFLASH, DFLASH2 = "DFlashDraftModel", "DFlash2DraftModel"

LAYER = re.compile(r"layers\.(\d{1,9})\.", re.ASCII)
_MOST_LAYERS = 256
_CONVOLUTIONS = ("attention_conv", "mlp_conv")
_SELECTOR = "candidate_selector"
# Only the speculators layout has these; otherwise vLLM borrows the target's.
_OPTIONAL = ("embed_tokens.weight", "lm_head.weight", "d2t", "t2d")


@dataclass(frozen=True)
class Geometry:
    # Config fields, by dotted name.
    fields: Json
    # The width of fc.weight: the number of target layers that are read, times the target's hidden size.
    context_width: int
    own_embeddings: bool
    # Whether d2t maps its own, smaller vocabulary onto the target's.
    maps_tokens: bool
    quantised: bool

    @property
    def layers(self) -> int:
        return int(self.fields["num_hidden_layers"])

    @property
    def is_dflash2(self) -> bool:
        return "dflash_config.selector_rank" in self.fields


@dataclass(frozen=True)
class Backbone:
    """What any drafter's tensors have in common with plain DFlash's."""

    tensors: Json
    missing: set[str]
    unshared: list[str]

    @classmethod
    def of(cls, tensors: Json) -> Backbone:
        attention: Shapes = {name: [] for name in tensors if LAYER.match(name) and ".self_attn." in name}
        expected = _expected(dict.fromkeys(_SIZES, 1), count_layers(tensors), attention)
        shared = {name: tensor for name, tensor in tensors.items() if matrix_of(name) in expected}
        ignored = re.compile(r"rotary_emb\.|[kv]_scale$")
        unshared = [
            name for name in tensors if name not in shared and name not in _OPTIONAL and not ignored.search(name)
        ]
        return cls(shared, expected.keys() - map(matrix_of, shared), unshared)

    @property
    def strange(self) -> list[str]:
        """Name the tensors that DFlash2 has no place for either."""
        return [name for name in self.unshared if not any(part in name for part in (_SELECTOR, *_CONVOLUTIONS))]


def count_layers(names: Iterable[str]) -> int:
    layers = 1 + max((int(match[1]) for name in names if (match := LAYER.match(name))), default=0)
    if layers > _MOST_LAYERS:
        raise DeployError(f"The drafter names {layers} layers, above the limit of {_MOST_LAYERS}. It is damaged.")
    return layers


def measure(tensors: Json, description: Json) -> Geometry:
    """Take tensors under their plain names. The description, a canonical config, serves only if they are packed."""
    if quantised := is_quantised(tensors):
        tensors = unpacked(tensors, description)
    shapes: Shapes = {name: list(tensor["shape"]) for name, tensor in tensors.items() if "rotary_emb." not in name}
    layers = count_layers(shapes)
    _check_complete(shapes, _expected(dict.fromkeys(_SIZES, 1), layers, shapes))
    sizes = _sizes(shapes)
    _check_shapes(shapes, _expected(sizes, layers, shapes))
    return Geometry(
        fields=_fields(sizes, layers, shapes, tensors["hidden_norm.weight"]["dtype"]),
        context_width=sizes["context"],
        own_embeddings="embed_tokens.weight" in shapes,
        maps_tokens="d2t" in shapes,
        quantised=quantised,
    )


# Each size, and the tensor and axis that it is read from.
_SIZES = {
    "hidden": ("hidden_norm.weight", 0),
    "context": ("fc.weight", 1),
    "head": ("layers.0.self_attn.q_norm.weight", 0),
    "query": ("layers.0.self_attn.q_proj.weight", 0),
    "key": ("layers.0.self_attn.k_proj.weight", 0),
    "mlp": ("layers.0.mlp.gate_proj.weight", 0),
    "embedded": ("embed_tokens.weight", 0),
    "drafted": ("lm_head.weight", 0),
    "mapped": ("t2d", 0),
    "codebook": (f"{_SELECTOR}.predecessor_codebook", 0),
    "rank": (f"{_SELECTOR}.predecessor_codebook", 1),
    "taps": ("layers.0.attention_conv.base_kernel", 1),
    "kernel": ("layers.0.attention_conv.kernel_projection.weight", 0),
}


def _sizes(shapes: Shapes) -> dict[str, int]:
    sizes = {}
    for size, (name, axis) in _SIZES.items():
        if name in shapes and (len(shapes[name]) <= axis or 0 in shapes[name]):
            raise DeployError(f"The drafter's {name} has the impossible shape {shapes[name]}. It is damaged.")
        sizes[size] = shapes[name][axis] if name in shapes else 0
    return sizes


def _expected(size: dict[str, int], layers: int, shapes: Shapes) -> Shapes:
    hidden, query, key, mlp = size["hidden"], size["query"], size["key"], size["mlp"]
    projections = {"q": [query, hidden], "k": [key, hidden], "v": [key, hidden], "o": [hidden, query]}
    layer = {
        **{f"self_attn.{name}_proj.weight": shape for name, shape in projections.items()},
        **{f"self_attn.{name}_norm.weight": [size["head"]] for name in "qk"},
        **{f"mlp.{name}_proj.weight": [mlp, hidden] for name in ("gate", "up")},
        "mlp.down_proj.weight": [hidden, mlp],
        "input_layernorm.weight": [hidden],
        "post_attention_layernorm.weight": [hidden],
    }
    expected = {
        "fc.weight": [hidden, size["context"]],
        "hidden_norm.weight": [hidden],
        "norm.weight": [hidden],
    }
    if _has(shapes, "_proj.bias"):
        layer.update({f"self_attn.{name}_proj.bias": shape[:1] for name, shape in projections.items()})
    if _has(shapes, "attention_sink_bias"):
        layer["self_attn.attention_sink_bias"] = [query // size["head"]]
    if _has(shapes, _SELECTOR) or _has(shapes, "_conv."):
        for name in _CONVOLUTIONS:
            layer[f"{name}.base_kernel"] = [2, size["taps"], hidden]
            layer[f"{name}.kernel_projection.weight"] = [size["kernel"], hidden]
        for name in ("predecessor", "successor"):
            expected[f"{_SELECTOR}.{name}_codebook"] = [size["codebook"], size["rank"]]
        expected[f"{_SELECTOR}.hidden_projection.weight"] = [size["rank"], hidden]
    if "embed_tokens.weight" in shapes:
        expected["embed_tokens.weight"] = [size["embedded"], hidden]
    if "lm_head.weight" in shapes or "d2t" in shapes:
        expected["lm_head.weight"] = [size["drafted"], hidden]
    if "d2t" in shapes or "t2d" in shapes:
        expected["d2t"] = [size["drafted"]]
    return expected | {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}


def _has(shapes: Shapes, part: str) -> bool:
    return any(part in name for name in shapes)


def some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:4]) + (f" and {len(ordered) - 4} more" if len(ordered) > 4 else "")


def incomplete(missing: Iterable[str]) -> DeployError:
    return DeployError(
        f"The drafter lacks {some(missing)}. vLLM would load it in silence and draft badly. Get the complete weights."
    )


def _check_complete(shapes: Shapes, expected: Shapes) -> None:
    unknown = shapes.keys() - expected.keys() - set(_OPTIONAL)
    if (missing := expected.keys() - shapes.keys()) and not unknown:
        raise incomplete(missing)
    if unknown:
        kind = "a DSpark drafter" if any("markov_head." in name for name in unknown) else "a vendor's own kind"
        lacks = f"lacks {some(missing)}, and " if missing else ""
        raise DeployError(
            f"The drafter {lacks}holds {some(unknown)}, which vLLM's DFlash model has no place for and would fail on. "
            f"It seems to be {kind}, whose config cannot be rebuilt. Put its own config.json beside the weights, or "
            "get a plain DFlash or DFlash2 checkpoint."
        )


def _check_shapes(shapes: Shapes, expected: Shapes) -> None:
    for name, shape in expected.items():
        if shapes[name] != shape:
            raise DeployError(
                f"The drafter's {name} has the shape {shapes[name]}, where its other tensors call for {shape}. "
                "The file mixes two models: get the original weights."
            )


def _divide(whole: int, part: int, what: str) -> int:
    if whole % part:
        raise DeployError(f"The drafter's shapes give no whole {what} ({whole} / {part}). It is damaged.")
    return whole // part


def _fields(size: dict[str, int], layers: int, shapes: Shapes, dtype: str) -> Json:
    fields: Json = {
        "architectures": [DFLASH2 if size["rank"] else DFLASH],
        "hidden_size": size["hidden"],
        "intermediate_size": size["mlp"],
        "num_hidden_layers": layers,
        "num_attention_heads": _divide(size["query"], size["head"], "number of heads"),
        "num_key_value_heads": _divide(size["key"], size["head"], "number of key heads"),
        "head_dim": size["head"],
        "attention_bias": _has(shapes, "_proj.bias"),
        "dtype": FLOAT_DTYPES.get(dtype, "bfloat16"),
    }
    if vocabulary := size["embedded"] or size["codebook"] or size["mapped"]:
        fields["vocab_size"] = vocabulary
    if size["drafted"]:
        fields["draft_vocab_size"] = size["drafted"]
    if _has(shapes, "attention_sink_bias"):
        fields["dflash_config.attention_sink_bias"] = True
    if size["rank"]:
        groups = _divide(size["kernel"], 2 * size["taps"], "number of convolution groups")
        fields["dflash_config.conv_kernel_size"] = size["taps"]
        fields["dflash_config.conv_group_size"] = _divide(size["hidden"], groups, "convolution group size")
        fields["dflash_config.selector_rank"] = size["rank"]
    return fields
