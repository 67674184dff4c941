"""What the fc weights say of the layers that they were trained on, whatever else in the config is wrong."""

from __future__ import annotations

import torch
from torch import Tensor

from .scoring import Sample, Scorer

_MOST_TOKENS = 384


def likely_layer_ids(scorer: Scorer, sample: Sample) -> list[tuple[int, ...]]:
    """Training turns a tap's weights towards its layer's states, and sizes its columns by that layer's features."""
    recording, alignments, likenesses = scorer.recording, [], []
    column_sizes = torch.stack([tap.norm(dim=0) for tap in scorer.taps]).clamp(min=1e-12).log()
    for layer in range(recording.layers):
        answers = [recording.states(text, layer)[recording.texts[text].answer_start :] for text in sample.texts]
        states = torch.cat(answers)[:_MOST_TOKENS].to(column_sizes)
        feature_sizes = states.square().mean(0).clamp(min=1e-12).log()
        likenesses.append(torch.corrcoef(torch.cat([feature_sizes[None], column_sizes]))[0, 1:].abs())
        states = (states - states.mean(0)) / states.std(0).clamp(min=1e-6)
        alignments.append(torch.stack([(states @ tap.T).norm() / tap.norm() for tap in scorer.taps]))
    # Some layers suit every tap, so it is a tap's lead over the others that tells.
    aligned = torch.stack(alignments, 1).log()
    return [_best_rising(each) for each in (aligned, aligned - aligned.mean(0), torch.stack(likenesses, 1))]


def _best_rising(scores: Tensor) -> tuple[int, ...]:
    """Give each tap a later layer than the one before, for the highest total."""
    paths: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]
    for row in scores.nan_to_num(0).tolist():
        extended = (
            [(total + score, (*ids, layer)) for total, ids in paths if not ids or ids[-1] < layer]
            for layer, score in enumerate(row)
        )
        paths = [max(each) for each in extended if each]
    return max(paths)[1]
