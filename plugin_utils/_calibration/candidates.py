"""The settings that differ from some others in one respect. Each list has the likelier ones first."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from .drafter import FULL, SLIDING, Settings

ATTENTION = ("layer_types", "sliding_window", "is_causal")

_USUAL_THETAS = (10**6, 10**7, 10**4, 10**5, 500_000, 5_000_000, 50_000)
_OTHER_THETAS = tuple(int(lead * 10**power) for power in range(2, 9) for lead in (1, 1.5, 2, 2.5, 3, 4, 5, 8))
_WINDOWS = (2048, 4096, 1024, 512, 256, 128, 64, 32, 16, 8, 96, 48, 24, 12, 4)
_WINDOW_STEPS = (-8, -4, -2, -1, 1, 2, 4, 8)
_SPARE_NAME = re.compile(r"^[<\[].*(mask|unused|reserved|pad|extra).*[>\]]$", re.IGNORECASE)
_MOST_MASK_IDS = 512
_LAST_IDS = 4

Move = Callable[[Settings], list[Settings]]


def spare_ids(tokenizer: Any, embeddings: Tensor) -> list[int]:
    """Return the special and the unused ids. Of those with one and the same embedding, two show the tie."""
    vocabulary = tokenizer.get_vocab()
    named = {number: name for name, number in vocabulary.items() if _SPARE_NAME.match(name)}
    masks = [number for number, name in named.items() if "mask" in name.lower()]
    unused = sorted(set(range(len(embeddings))) - set(vocabulary.values()))
    # Some trainers take the last id. With these, no id wins for want of a rival.
    last = range(len(embeddings))[: -1 - _LAST_IDS : -1]
    ids = [*masks, *unused[:1], *sorted(tokenizer.added_tokens_decoder), *unused, *sorted(named), *last]
    twins: dict[bytes, list[int]] = {}
    for number in dict.fromkeys(each for each in ids if each < len(embeddings)):
        twins.setdefault(embeddings[number].view(torch.uint8).numpy().tobytes(), []).append(number)
    return [number for same in twins.values() for number in same[:2]][:_MOST_MASK_IDS]


@dataclass(frozen=True)
class Space:
    """`start` is the rebuilt config, whose values come first wherever they are among the choices."""

    start: Settings
    uncertain: Collection[str]
    target_layers: int
    mask_ids: Sequence[int]
    longest_text: int
    must_slide: bool

    def moves(self) -> dict[str, Move]:
        """The block size has none, since it is chosen by another score."""
        moves: dict[str, Move] = {}
        if "mask_token_id" in self.uncertain:
            moves["the mask id"] = self.masks
        if "rope_theta" in self.uncertain:
            moves["the rope theta"] = self.thetas
        if any(name in self.uncertain for name in ATTENTION):
            moves["the window"] = self.attentions
        if "target_layer_ids" in self.uncertain:
            for tap in range(len(self.start.target_layer_ids)):
                moves[f"layer id {tap + 1}"] = functools.partial(self._layers, tap)
            moves["all the layer ids"] = self._shifts
        return moves

    def _allowed(self, name: str, values: Sequence[Any]) -> list[Any]:
        return list(dict.fromkeys([getattr(self.start, name), *(values if name in self.uncertain else ())]))

    def _with(self, settings: Settings, name: str, values: Sequence[Any]) -> list[Settings]:
        return [replace(settings, **{name: value}) for value in self._allowed(name, values)]

    def masks(self, settings: Settings) -> list[Settings]:
        return self._with(settings, "mask_token_id", self.mask_ids)

    def thetas(self, settings: Settings) -> list[Settings]:
        near = (each for each in _OTHER_THETAS if settings.rope_theta / 4 <= each <= 4 * settings.rope_theta)
        return self._with(settings, "rope_theta", [*_USUAL_THETAS, 1000, 10**8, *near])

    def _layers(self, tap: int, settings: Settings) -> list[Settings]:
        """Move one tap anywhere, and push those in its way along."""
        ids = settings.target_layer_ids

        def moved(layer: int) -> tuple[int, ...]:
            before = (min(each, layer - tap + other) for other, each in enumerate(ids[:tap]))
            after = (max(each, layer + 1 + other) for other, each in enumerate(ids[tap + 1 :]))
            return (*before, layer, *after)

        layers = range(tap, self.target_layers - len(ids) + tap + 1)
        nearest_first = sorted(layers, key=lambda layer: abs(layer - self.start.target_layer_ids[tap]))
        return [replace(settings, target_layer_ids=moved(layer)) for layer in nearest_first]

    def _shifts(self, settings: Settings) -> list[Settings]:
        shifted = (tuple(each + by for each in settings.target_layer_ids) for by in (0, -1, 1))
        possible = [ids for ids in shifted if ids[0] >= 0 and ids[-1] < self.target_layers]
        return self._with(settings, "target_layer_ids", possible)

    def attentions(self, settings: Settings) -> list[Settings]:
        """Try the usual layouts with every window, and small changes to the present one."""
        now, window, count = settings.layer_types, settings.sliding_window, len(settings.layer_types)
        layouts = [(FULL,) * count, (SLIDING,) * (count - 1) + (FULL,), (SLIDING,) * count, now]
        flipped = [(*now[:at], FULL if now[at] == SLIDING else SLIDING, *now[at + 1 :]) for at in range(count)]
        # Windows beyond the text are all alike, and two show that.
        windows = [*_WINDOWS[:2], *(each for each in _WINDOWS if each < self.longest_text)]
        near = [window + by for by in _WINDOW_STEPS if 1 < window + by < self.longest_text] if window else []

        def every(*choices: Sequence[Any]) -> Iterator[tuple[Any, ...]]:
            return itertools.product(*map(self._allowed, ATTENTION, choices))

        combinations = (
            *every(layouts, windows, [None, False, True]),
            *every([now], near, [settings.is_causal]),
            *every(flipped, [window or _WINDOWS[0]], [settings.is_causal]),
        )
        found = (
            replace(settings, layer_types=types, sliding_window=size if SLIDING in types else None, is_causal=causal)
            for types, size, causal in combinations
            if (size if SLIDING in types else not self.must_slide)
        )
        return list(dict.fromkeys(found))

    def effect(self, settings: Settings) -> object:
        """Settings with the same effect on these texts are scored once."""
        reach = self.longest_text + settings.block_size
        attention = tuple((each if each and each < reach else None, causal) for each, causal in settings.attention())
        return settings.target_layer_ids, settings.mask_token_id, settings.block_size, settings.rope_theta, attention
