"""Holding each field against its runner-up, on text that the search did not see."""

from __future__ import annotations

from dataclasses import asdict, replace

from torch import Tensor

from .blocks import MORE_SLOTS, trained_slots
from .candidates import Space
from .job import Json
from .scoring import Sample, Scorer
from .search import Search, is_beyond_chance, is_surely_ahead

_RIVALS = 3
_LEAST_GAIN = 0.05
# In nats a token. Where both configs predict the text all but perfectly, a wrong one can lead steadily by less.
_LEAST_MARGIN = 5e-5


def is_decisive(ours: Tensor, theirs: Tensor) -> bool:
    return is_surely_ahead(ours, theirs) and bool((ours - theirs).mean() > _LEAST_MARGIN)


def verdicts(search: Search, space: Space, scorer: Scorer, unseen: Sample) -> Json:
    best, sample = search.best, unseen.thinned(64, texts=8)
    neighbours = dict.fromkeys(each for move in space.moves().values() for each in move(best))
    ours = scorer.trial(best, sample).likelihoods

    def verdict(name: str) -> Json:
        others = [each for each in neighbours if getattr(each, name) != getattr(best, name)]
        if name == "is_causal":
            # Left unset, it is often another spelling of true or of false.
            others = [each for each in others if each.attention() != best.attention()]
        twins = [each for each in others if space.effect(each) == space.effect(best)]
        rivals = twins[:1] or search.finalists(f"Confirming {name}", others)[:_RIVALS]
        theirs = {each: scorer.trial(each, sample).likelihoods for each in rivals}
        runner_up = max(theirs, key=lambda each: float(theirs[each].mean()), default=None)
        return {
            "decided": all(is_decisive(ours, each) for each in theirs.values()),
            "margin": runner_up and float((ours - theirs[runner_up]).mean()),
            "unit": "nats a token",
            "runner_up": runner_up and getattr(runner_up, name),
        }

    def block_verdict() -> Json:
        """A smaller block must lose tokens, and a larger one must gain few or show untrained slots."""
        sizes = (max(2, best.block_size - 1), best.block_size, best.block_size + MORE_SLOTS)
        smaller, own, larger = (scorer.trial(replace(best, block_size=size), sample) for size in sizes)
        gains, slots = own.lengths - smaller.lengths, trained_slots(larger.slot_losses)
        gains_few = bool(larger.lengths.mean() <= (1 + _LEAST_GAIN) * own.lengths.mean())
        decided = is_beyond_chance(gains) and (slots == len(own.slot_losses) if slots else gains_few)
        return {"decided": decided, "margin": float(gains.mean()), "unit": "accepted tokens", "runner_up": sizes[0]}

    names = [name for name in asdict(best) if name in space.uncertain]
    return {name: block_verdict() if name == "block_size" else verdict(name) for name in names}
