"""Whether a block's tokens see those after them. Two fields say so, and vLLM reads is_causal first."""

from dataclasses import replace

from .evidence import CAUSAL, Evidence

_SPELLINGS = ("is_causal", CAUSAL)


def settle_causality(strongest_first: list[Evidence]) -> list[Evidence]:
    """Leave both fields to the strongest evidence that has either, so that a guess in one cannot mask the other."""
    decider = next((each for each in strongest_first if any(name in each.values for name in _SPELLINGS)), None)

    def silenced(evidence: Evidence) -> Evidence:
        return replace(evidence, values={name: v for name, v in evidence.values.items() if name not in _SPELLINGS})

    return [each if each is decider else silenced(each) for each in strongest_first]
