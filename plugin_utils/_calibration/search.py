"""Changing one field at a time, for as long as that predicts the target better."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from .blocks import best_block_size
from .candidates import Space
from .drafter import Settings
from .job import Clock
from .scoring import Sample, Scorer, Trial
from .taps import likely_layer_ids

# Drafters with a broken config are reported to score up to 1.35.
LEAST_FIT = 1.5

_MOST_ROUNDS = 6
_FINALISTS = 4
_STANDARD_ERRORS = 3
# A share of the loss.
_LEAST_GAIN = 0.005
_NEGLIGIBLE = 1e-4
# A loss that costs next to no accepted tokens.
_HARMLESS = 0.005


def is_surely_ahead(ours: Tensor, theirs: Tensor) -> bool:
    """Compare two rows of log-likelihoods on the same anchors. By ratio, or a few hard anchors would drown the rest."""
    gains = ((_NEGLIGIBLE - theirs) / (_NEGLIGIBLE - ours)).log()
    return bool(ours.mean() > theirs.mean()) and is_beyond_chance(gains) and bool(gains.mean() > _LEAST_GAIN)


def is_as_good(ours: Tensor, peak: Tensor) -> bool:
    """A config that fails badly on a few anchors is not surely behind, and yet it is no equal."""
    return not is_surely_ahead(peak, ours) and bool(ours.mean() > 2 * peak.mean() - _HARMLESS)


def is_beyond_chance(gains: Tensor) -> bool:
    return bool(gains.mean() > _STANDARD_ERRORS * gains.std() / math.sqrt(len(gains)))


class Search:
    def __init__(self, scorer: Scorer, space: Space, text: Sample, clock: Clock) -> None:
        self._scorer, self._space, self._clock = scorer, space, clock
        self._glance, self._sample = text.thinned(8, texts=2), text.thinned(48, texts=6)
        self._stand_ins: dict[object, Settings] = {}
        self.best = space.start

    def run(self) -> None:
        """`best` is the best so far, if the time runs out."""
        starts = [self.best]
        if "target_layer_ids" in self._space.uncertain:
            self._clock.tick("Reading the fc weights", 0, 1)
            starts += [replace(self.best, target_layer_ids=ids) for ids in likely_layer_ids(self._scorer, self._sample)]
        starts = self.finalists("Choosing where to start", list(dict.fromkeys(starts)))
        self._space = replace(self._space, start=starts[0])
        # With several fields wrong, no one change may help. Then two are changed at once, from each start.
        for settings in itertools.chain(starts[:1], map(self._leap, starts)):
            self._climb(settings)
            if self._length(self.best) >= 2 * LEAST_FIT:
                return

    def _trial(self, settings: Settings, sample: Sample) -> Trial:
        return self._scorer.trial(self._stand_ins.setdefault(self._space.effect(settings), settings), sample)

    def _likelihood(self, settings: Settings) -> Tensor:
        return self._trial(settings, self._sample).likelihoods

    def _length(self, settings: Settings) -> float:
        return float(self._trial(settings, self._sample).lengths.mean())

    def finalists(self, step: str, candidates: Sequence[Settings]) -> list[Settings]:
        """Glance at them all, and return the few that deserve a full look, the best first."""
        glances = {}
        for done, settings in enumerate(candidates):
            self._clock.tick(step, done, len(candidates))
            glances[settings] = float(self._trial(settings, self._glance).likelihoods.mean())
        bar = sorted(set(glances.values()))[-_FINALISTS:][:1]
        kept = [settings for settings, score in glances.items() if score >= bar[0]]
        return sorted(kept, key=self._mean, reverse=True)

    def _mean(self, settings: Settings) -> float:
        return float(self._likelihood(settings).mean())

    def _climb(self, settings: Settings) -> None:
        for number in range(1, _MOST_ROUNDS + 1):
            before = settings
            for what, move in self._space.moves().items():
                settings = max([settings, *self.finalists(f"Round {number}: {what}", move(settings))], key=self._mean)
                self.best = max(self.best, settings, key=self._mean)
            if self.best == settings:
                self.best = settings = self._with_best_block(settings, f"Round {number}: the block size")
            if settings == before:
                break
        if self.best == settings:
            self._prefer_the_likely()

    def _prefer_the_likely(self) -> None:
        """Go back to the rebuilt value, or a usual one, wherever the search left it for a gain that may be chance."""
        peak = self._likelihood(self.best)
        for what, move in self._space.moves().items():
            likelier = list(itertools.takewhile(self.best.__ne__, move(self.best)))
            # Mask ids have no usual order.
            near = likelier[:1] + self.finalists(f"Settling {what}", [] if move == self._space.masks else likelier)
            alike = [each for each in near if is_as_good(self._likelihood(each), peak)]
            self.best = min(alike, key=likelier.index, default=self.best)

    def _with_best_block(self, settings: Settings, step: str) -> Settings:
        if "block_size" not in self._space.uncertain or self._length(settings) < LEAST_FIT:
            return settings

        def trial_of(size: int) -> Trial:
            self._clock.tick(step, 0, 1)
            return self._trial(replace(settings, block_size=size), self._sample)

        first_drafted = self._scorer.drafter.model.first_drafted
        return replace(settings, block_size=best_block_size(trial_of, self._space.start.block_size, first_drafted))

    def _leap(self, settings: Settings) -> Settings:
        moves = self._space.moves()
        thetas = moves["the rope theta"](settings) if "the rope theta" in moves else [settings]
        others = [move for what, move in moves.items() if what in ("the mask id", "the window")]
        pairs = [pair for each in thetas[:10] for move in others for pair in move(each)[:48]]
        return self.finalists("Trying two fields at once", [*thetas, *pairs])[0]
