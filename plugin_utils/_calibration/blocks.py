"""Choosing the block size. The score that decides the other fields hardly depends on it."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence

from .scoring import Trial

_USUAL = (32, 24, 20, 16, 12, 10, 8, 6, 4)
# The target checks every slot, so each must earn its place, and more so beyond the rebuilt size.
_TOLERANCE = 0.99
_TOLERANCE_ABOVE_REBUILT = 0.95
# Enough to see a cliff in.
MORE_SLOTS = 4
_NEARLY_PERFECT = 0.15
_FEWEST_LEVEL_SLOTS = 5
# Between losses this small, a ratio means nothing.
_NOISE = 0.0003


def trained_slots(losses: Sequence[float]) -> int | None:
    """Return how many slots come before a cliff, if the losses are low and level until then.

    Such a drafter gets many tokens right beyond the block that it was trained on. Most show no cliff, since their
    losses grow from the first slot.
    """
    for count in range(len(losses) - 1, _FEWEST_LEVEL_SLOTS - 1, -1):
        worst = max(losses[:count])
        is_level = worst <= min(1.25 * max(losses[: count // 2]) + 0.003, _NEARLY_PERFECT)
        if is_level and statistics.fmean(losses[count:]) > 3 * worst + 0.01:
            # The first slot beyond may be only a little worse, and sizes are seldom odd.
            is_worse = losses[count - 1] > 1.5 * statistics.median(losses[:count]) + _NOISE
            return count - (count % 2 == 0 and is_worse)
    return None


def best_block_size(trial_of: Callable[[int], Trial], rebuilt: int, first_drafted: int) -> int:
    def length(size: int) -> float:
        return float(trial_of(size).lengths.mean())

    def smallest_that_suffices(sizes: Sequence[int]) -> int:
        lengths: dict[int, float] = {}
        for size in sorted({*sizes, rebuilt}, reverse=True):
            # A block cannot have more accepted than it holds.
            if size + 1 >= _TOLERANCE_ABOVE_REBUILT * max(lengths.values(), default=0):
                lengths[size] = length(size)
        longest = max(lengths.values())
        if lengths.get(rebuilt, 0) >= _TOLERANCE_ABOVE_REBUILT * longest:
            longest = max(each for size, each in lengths.items() if size <= rebuilt)
        return min(size for size, each in lengths.items() if each >= _TOLERANCE * longest)

    size = smallest_that_suffices(_USUAL)
    if slots := trained_slots(trial_of(size + MORE_SLOTS).slot_losses):
        return slots + first_drafted
    return smallest_that_suffices([size, max(size - 1, 2)])
