"""The DFlash drafter's forward pass, as vLLM runs it. Attribute names are the tensor names in a checkpoint."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Qwen3Config
from transformers.activations import ACT2FN
from transformers.models.qwen3.modeling_qwen3 import Qwen3RotaryEmbedding

from .job import Json

SLIDING, FULL = "sliding_attention", "full_attention"


@dataclass(frozen=True)
class Settings:
    """The fields of a config that leave no mark on the tensors' shapes."""

    target_layer_ids: tuple[int, ...]
    mask_token_id: int
    block_size: int
    rope_theta: float
    layer_types: tuple[str, ...]
    sliding_window: int | None
    # None makes the sliding layers causal, and the others not.
    is_causal: bool | None

    @classmethod
    def of(cls, config: Json) -> Settings:
        own = config["dflash_config"]
        return cls(
            tuple(own["target_layer_ids"]),
            own["mask_token_id"],
            config["block_size"],
            config["rope_theta"],
            tuple(config.get("layer_types") or [FULL] * config["num_hidden_layers"]),
            config.get("sliding_window"),
            own.get("causal") if config.get("is_causal") is None else config["is_causal"],
        )

    def attention(self) -> list[tuple[int | None, bool]]:
        """Return each layer's window, and whether it is causal."""
        slides = [kind == SLIDING for kind in self.layer_types]
        return [
            (self.sliding_window if each else None, each if self.is_causal is None else self.is_causal)
            for each in slides
        ]


@functools.lru_cache(maxsize=64)
def _frequencies(theta: float, rope_json: str) -> tuple[Tensor, float]:
    rotary = Qwen3RotaryEmbedding(Qwen3Config(rope_theta=float(theta), **json.loads(rope_json)))
    return rotary.inv_freq, rotary.attention_scaling


def _norm(config: Json, size: str = "hidden_size") -> nn.RMSNorm:
    return nn.RMSNorm(config[size], eps=config["rms_norm_eps"])


class Attention(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        self.head_dim, self.neox = config["head_dim"], config.get("is_neox_style") is not False
        self.value_scale = config["dflash_config"].get("attention_value_scale") or 1
        width, bias = config["hidden_size"], config.get("attention_bias", False)
        queries, keys = (config[name] * self.head_dim for name in ("num_attention_heads", "num_key_value_heads"))
        self.q_proj, self.o_proj = nn.Linear(width, queries, bias), nn.Linear(queries, width, bias)
        self.k_proj, self.v_proj = nn.Linear(width, keys, bias), nn.Linear(width, keys, bias)
        self.q_norm, self.k_norm = _norm(config, "head_dim"), _norm(config, "head_dim")

    def forward(self, blocks: Tensor, context: Tensor, turns: Tensor, visible: Tensor) -> Tensor:
        slots = blocks.flatten(0, 1)
        both = torch.cat([context, slots])
        queries = self._rotate(self.q_norm(self._heads(self.q_proj(slots))), turns[:, len(context) :])
        keys = self._rotate(self.k_norm(self._heads(self.k_proj(both))), turns)
        values = self._heads(self.v_proj(both)) * self.value_scale
        mixed = functional.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
        return self.o_proj(mixed[0].transpose(0, 1).flatten(1)).view_as(blocks)

    def _heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (-1, self.head_dim)).transpose(0, 1)[None]

    def _rotate(self, heads: Tensor, turns: Tensor) -> Tensor:
        """Queries and keys come out in one order, whichever they came in, so their products are the same."""
        cos, sin = turns
        first, second = heads.chunk(2, -1) if self.neox else (heads[..., ::2], heads[..., 1::2])
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class FeedForward(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.gate_proj, self.up_proj = nn.Linear(width, inner, False), nn.Linear(width, inner, False)
        self.down_proj, self.activation = nn.Linear(inner, width, False), ACT2FN[config.get("hidden_act", "silu")]

    def forward(self, blocks: Tensor) -> Tensor:
        return self.down_proj(self.activation(self.gate_proj(blocks)) * self.up_proj(blocks))


class Convolution(nn.Module):
    """DFlash2 mixes each slot with those before it, on the way into a sublayer and on the way out."""

    def __init__(self, config: Json) -> None:
        super().__init__()
        width, own = config["hidden_size"], config["dflash_config"]
        self.taps, self.group_size = own["conv_kernel_size"], own["conv_group_size"]
        self.base_kernel = nn.Parameter(torch.zeros(2, self.taps, width))
        self.kernel_projection = nn.Linear(width, 2 * self.taps * width // self.group_size, False)

    def forward(self, blocks: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
        changes = self.kernel_projection(blocks).unflatten(-1, (2, self.taps, -1))
        inward, outward = (self.base_kernel + changes.repeat_interleave(self.group_size, -1)).unbind(2)
        return self._mix(sublayer(self._mix(blocks, inward)), outward)

    def _mix(self, blocks: Tensor, kernels: Tensor) -> Tensor:
        return sum(kernels[:, :, lag] * functional.pad(blocks, (0, 0, lag, -lag)) for lag in range(self.taps))


class Selector(nn.Module):
    """DFlash2 also scores each token by the one before it."""

    def __init__(self, config: Json) -> None:
        super().__init__()
        rank, self.top_k = (config["dflash_config"][name] for name in ("selector_rank", "selector_top_k"))
        self.predecessor_codebook = nn.Parameter(torch.zeros(config["vocab_size"], rank))
        self.successor_codebook = nn.Parameter(torch.zeros(config["vocab_size"], rank))
        self.hidden_projection = nn.Linear(config["hidden_size"], rank, False)

    def forward(self, states: Tensor, previous: Tensor, tokens: Tensor) -> Tensor:
        """`tokens` is one list for all the states, or one for each."""
        queries = self.predecessor_codebook[previous] * self.hidden_projection(states)
        return (queries[:, None] @ self.successor_codebook[tokens].mT)[:, 0]


def _directly(blocks: Tensor, sublayer: Callable[[Tensor], Tensor]) -> Tensor:
    return sublayer(blocks)


class Layer(nn.Module):
    def __init__(self, config: Json) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = _norm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = _norm(config), FeedForward(config)
        convolves = "conv_kernel_size" in config["dflash_config"]
        self.attention_conv, self.mlp_conv = (Convolution(config) if convolves else _directly for _ in range(2))

    def forward(self, blocks: Tensor, context: Tensor, turns: Tensor, visible: Tensor) -> Tensor:
        attend = functools.partial(self.self_attn.forward, context=context, turns=turns, visible=visible)
        blocks = blocks + self.attention_conv(self.input_layernorm(blocks), attend)
        return blocks + self.mlp_conv(self.post_attention_layernorm(blocks), self.mlp.forward)


class Drafter(nn.Module):
    """The embedding and the head are usually the target's, so they are not here."""

    def __init__(self, config: Json) -> None:
        super().__init__()
        own, width = config["dflash_config"], config["hidden_size"]
        self.fc = nn.Linear(len(own["target_layer_ids"]) * (config.get("target_hidden_size") or width), width, False)
        self.hidden_norm = _norm(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.norm = _norm(config)
        self.candidate_selector = Selector(config) if "selector_rank" in own else None
        self.first_drafted = 0 if own.get("sample_from_anchor") else 1
        rope = ("head_dim", "rope_scaling", "max_position_embeddings")
        self._rope_json = json.dumps({name: config[name] for name in rope if name in config})

    def context(self, features: Tensor) -> Tensor:
        """Turn the tapped layers' outputs, side by side for each token, into what every layer reads."""
        return self.hidden_norm(self.fc(features))

    def forward(
        self, settings: Settings, embed: Callable[[Tensor], Tensor], tokens: Tensor, context: Tensor, anchors: Tensor
    ) -> Tensor:
        """Draft a block after each anchor position, and return [anchors, drafted tokens, hidden_size]."""
        size, device = settings.block_size, context.device
        ids = torch.full((len(anchors), size), settings.mask_token_id)
        ids[:, 0] = tokens[anchors]
        context = context[: anchors.max()]

        slot_positions = (anchors[:, None] + torch.arange(size)).flatten()
        positions = torch.cat([torch.arange(len(context)), slot_positions])
        frequencies, gain = _frequencies(settings.rope_theta, self._rope_json)
        angles = positions[:, None] * frequencies
        turns = torch.stack([angles.cos(), angles.sin()]).to(device) * gain

        # A slot sees the context strictly before its anchor, and its own block.
        owners = anchors.repeat_interleave(size)[:, None]
        in_reach = torch.cat([positions[: len(context)] < owners, owners == owners.T], 1)
        distances = slot_positions[:, None] - positions

        blocks = embed(ids)
        for layer, (window, causal) in zip(self.layers, settings.attention(), strict=True):
            visible = in_reach & (distances.abs() < window) if window else in_reach
            blocks = layer(blocks, context, turns, (visible & (distances >= 0) if causal else visible).to(device))
        return self.norm(blocks[:, self.first_drafted :])
