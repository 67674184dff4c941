"""vLLM's KV cache on one GPU: how it is cut into blocks, and how many of them a request takes. No I/O here.

This follows v1/core/kv_cache_planning.py of vLLM 0.35, and tests/engines/test_planner.py holds it to that.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

from .._models.model_config import FULL, LINEAR, SLIDING
from .shape import Shape

# The length by which "requests at once" is counted.
SHORT_REQUEST = 100
# The scheduler prepares one step while another runs, and a sliding layer keeps the tokens of both.
_STEPS_IN_FLIGHT = 2
_GATED_DELTA_ALIGNMENT = 64


@dataclass(frozen=True)
class _Layer:
    """Layers that are equal in all this can share a group."""

    kind: str
    block_tokens: int
    window: int = 0
    is_draft: bool = False


@dataclass(frozen=True)
class Cache:
    target: Shape
    drafter: Shape
    tensor_parallel: int
    draft_tokens: int
    # Bytes in a value of the attention layers, and of a state's convolution and recurrent parts.
    widths: tuple[float, int, int]
    block_tokens: int
    prefix_caching: bool
    # 0.35 or newer. Before that, a drafter's sliding layers were grouped and kept like the target's.
    is_recent: bool

    @property
    def is_hybrid(self) -> bool:
        return LINEAR in self.target.layers

    @property
    def block_bytes(self) -> int:
        return self._layout[0]

    def request_blocks(self, context: int, batch_tokens: int) -> int:
        """vLLM starts only if it has this many: those of one request of the whole context, and one spare."""
        return 1 + sum(
            groups * self._most_blocks(layer, context, batch_tokens) for layer, groups in self._layout[1].items()
        )

    def short_request_blocks(self) -> int:
        """However short a request is, it pins a state for each draft token, to go back to if that is rejected."""
        tokens = SHORT_REQUEST + self.draft_tokens + 1
        return sum(
            groups * (self.draft_tokens + 1 if layer.kind == LINEAR else math.ceil(tokens / layer.block_tokens))
            for layer, groups in self._layout[1].items()
        )

    def _most_blocks(self, layer: _Layer, context: int, batch_tokens: int) -> int:
        if layer.kind == LINEAR:
            # Prefix caching keeps the state of the block before, and from 0.35 a checkpoint.
            return self.draft_tokens + 1 + self.prefix_caching * (1 + self.is_recent)
        if layer.kind == FULL:
            return math.ceil(context / layer.block_tokens)
        ahead = self.draft_tokens + 1 if layer.is_draft else 0
        held = min(layer.window - 1 + _STEPS_IN_FLIGHT * batch_tokens + ahead, context)
        blocks = math.ceil(held / layer.block_tokens) + 1
        tail = math.ceil((layer.window + _STEPS_IN_FLIGHT * self.draft_tokens + ahead) / layer.block_tokens) + 1
        return min(blocks, (_STEPS_IN_FLIGHT + 1) * tail) if layer.is_draft else blocks

    def _token_bytes(self, model: Shape, kind: str) -> int:
        return max(math.ceil(model.values_per_token(kind, self.tensor_parallel) * self.widths[0]), 1)

    def _pages(self) -> list[tuple[_Layer, int]]:
        """Return each layer with the bytes that it has in a block."""
        tokens, state_page = self.block_tokens, 0
        if self.is_hybrid:
            # The block grows until an attention layer's page can hold a state.
            values = self.target.state_values(self.tensor_parallel, self.draft_tokens)
            state = sum(count * width for count, width in zip(values, self.widths[1:]))
            own, drafters = self._token_bytes(self.target, FULL), self._token_bytes(self.drafter, FULL)
            token = math.lcm(own, drafters) if drafters > own else own
            step = math.lcm(
                tokens, _GATED_DELTA_ALIGNMENT if self.prefix_caching and self.target.has_gated_delta else 1
            )
            tokens = step * max(math.ceil(state / (step * token)), 1)
            state_page = tokens * token
        return [
            (
                _Layer(kind, tokens, *((model.window, is_draft and self.is_recent) if kind == SLIDING else ())),
                state_page if kind == LINEAR else tokens * self._token_bytes(model, kind),
            )
            for model, is_draft in ((self.target, False), (self.drafter, True))
            for kind in model.layers
        ]

    @cached_property
    def _layout(self) -> tuple[int, dict[_Layer, int]]:
        """Return a block's bytes, and how many groups each sort of layer makes. A block holds one group's pages."""
        pages = self._pages()
        largest, sorts = max((size for _, size in pages), default=1), {layer for layer, _ in pages}
        is_uneven = any(largest % size for layer, size in pages if layer.kind == FULL)
        # A latent layer's page cannot be padded, and vLLM then keeps every token in every layer.
        if len(sorts) <= 1 or (self.target.is_latent and is_uneven and not self.is_hybrid):
            only = sorts.pop() if len(sorts) == 1 else _Layer(FULL, self.block_tokens)
            return sum(size for _, size in pages) or 1, {only: 1}
        # Every page takes the largest one's room. A layer whose page divides that gets more tokens to a block.
        counts = Counter(
            replace(layer, block_tokens=layer.block_tokens * (1 if largest % size else largest // size))
            for layer, size in pages
        )
        sizing = [count for layer, count in counts.items() if not layer.is_draft]
        group_size = max(sizing) if max(sizing) < 1.5 * min(sizing) else min(sizing)
        groups = {layer: math.ceil(count / group_size) for layer, count in counts.items()}
        return largest * max(math.ceil(counts[layer] / number) for layer, number in groups.items()), groups
