"""The DFlash drafter's forward pass. Attribute names are the tensor names in a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Config = Mapping[str, Any]


def _linear(inputs: int, outputs: int) -> nn.Linear:
    return nn.Linear(inputs, outputs, bias=False)


def _norm(config: Config, size: str = "hidden_size") -> nn.RMSNorm:
    return nn.RMSNorm(config[size], eps=config["rms_norm_eps"])


def _rotate(heads: Tensor, positions: Tensor, theta: float) -> Tensor:
    """Apply the half-split (NeoX) rotary embedding to [heads, tokens, head_dim]."""
    size = heads.shape[-1]
    angles = positions[:, None] * theta ** (-torch.arange(0, size, 2) / size)
    cos, sin = angles.cos(), angles.sin()
    first, second = heads.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.head_dim, self.theta = config["head_dim"], config["rope_theta"]
        width = config["hidden_size"]
        query_size = config["num_attention_heads"] * self.head_dim
        key_size = config["num_key_value_heads"] * self.head_dim
        self.q_proj, self.o_proj = _linear(width, query_size), _linear(query_size, width)
        self.k_proj, self.v_proj = _linear(width, key_size), _linear(width, key_size)
        self.q_norm, self.k_norm = _norm(config, "head_dim"), _norm(config, "head_dim")

    def forward(self, slots: Tensor, context: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        both = torch.cat([context, slots])
        queries = _rotate(self.q_norm(self._heads(self.q_proj(slots))), positions[len(context) :], self.theta)
        keys = _rotate(self.k_norm(self._heads(self.k_proj(both))), positions, self.theta)
        values = self._heads(self.v_proj(both))
        mixed = functional.scaled_dot_product_attention(queries, keys, values, visible, enable_gqa=True)
        return self.o_proj(mixed.transpose(0, 1).flatten(1))

    def _heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (-1, self.head_dim)).transpose(0, 1)


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.gate_proj, self.up_proj = _linear(width, inner), _linear(width, inner)
        self.down_proj = _linear(inner, width)

    def forward(self, slots: Tensor) -> Tensor:
        return self.down_proj(functional.silu(self.gate_proj(slots)) * self.up_proj(slots))


class Layer(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm, self.self_attn = _norm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = _norm(config), FeedForward(config)

    def forward(self, slots: Tensor, context: Tensor, positions: Tensor, visible: Tensor) -> Tensor:
        slots = slots + self.self_attn(self.input_layernorm(slots), context, positions, visible)
        return slots + self.mlp(self.post_attention_layernorm(slots))


class Drafter(nn.Module):
    """Built from a drafter's config.json. The embedding and the head are the target's, so not here."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.block_size = config["block_size"]
        self.mask_token_id = config["dflash_config"]["mask_token_id"]
        width = config["hidden_size"]
        self.fc = _linear(len(config["dflash_config"]["target_layer_ids"]) * width, width)
        self.hidden_norm = _norm(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.norm = _norm(config)

    def context(self, features: Tensor) -> Tensor:
        """Turn the tapped layers' outputs, side by side for each token, into what every layer reads."""
        return self.hidden_norm(self.fc(features))

    def forward(self, embeddings: Tensor, tokens: Tensor, context: Tensor, anchors: Tensor) -> Tensor:
        """Draft a block after each anchor position, and return [anchors, block_size - 1, hidden_size]."""
        slot_positions = anchors[:, None] + torch.arange(self.block_size)
        blocks = torch.full_like(slot_positions, self.mask_token_id)
        blocks[:, 0] = tokens[anchors]
        context = context[: anchors.max()]
        context_positions = torch.arange(len(context))
        positions = torch.cat([context_positions, slot_positions.flatten()])
        # A slot sees the context strictly before its anchor, and all of its own block.
        owners = anchors.repeat_interleave(self.block_size)[:, None]
        visible = torch.cat([context_positions < owners, owners == owners.T], 1)
        slots = embeddings[blocks.flatten()]
        for layer in self.layers:
            slots = layer(slots, context, positions, visible)
        return self.norm(slots).unflatten(0, (-1, self.block_size))[:, 1:]
