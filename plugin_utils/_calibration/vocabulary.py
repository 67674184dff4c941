"""Products with a whole vocabulary, whose table is too large to hold in float32."""

from __future__ import annotations

import torch
from torch import Tensor

_VALUES_AT_ONCE = 1 << 22


def likeliest(states: Tensor, head: Tensor, count: int = 1) -> tuple[Tensor, Tensor]:
    """Return each state's highest logits, and their rows of the head."""
    step = _VALUES_AT_ONCE // head.shape[1]
    logits, rows = [], []
    for start in range(0, len(head), step):
        part = states @ head[start : start + step].to(states).T
        best = part.topk(min(count, part.shape[1]))
        logits.append(best.values)
        rows.append(best.indices + start)
    best = torch.cat(logits, 1).topk(count)
    return best.values, torch.cat(rows, 1).gather(1, best.indices).cpu()
