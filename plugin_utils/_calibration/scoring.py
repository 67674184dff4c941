"""How well the drafter predicts the target under some settings."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .drafter import Settings
from .job import Clock, Refusal
from .loading import LoadedDrafter
from .recording import Recording

# A text's number, and the position in it that a block is drafted from.
Anchor = tuple[int, int]

_NO_TOKEN = -1
# Any likely block size has trained these.
_SCORED_SLOTS = 7
# A wrong config is often confidently wrong, which would hide that it is nearer than another.
_TEMPERATURES = (1, 2, 4, 8, 16)
_ANCHORS_AT_ONCE = 16
_LEAST_ANCHORS = 16
# How many drafts are counted even when the time is spent.
_LEAST_DRAFTS = 128


@dataclass(frozen=True)
class Sample:
    anchors: tuple[Anchor, ...]

    def thinned(self, count: int, texts: int) -> Sample:
        """Each text costs a pass over its context, so a quick look takes few: the longest, and then the first."""
        longest = max(self.anchors, key=lambda anchor: anchor[1])[0]
        kept = list(dict.fromkeys([longest, *(text for text, _ in self.anchors)]))[:texts]
        anchors = [anchor for anchor in self.anchors if anchor[0] in kept]
        count = min(count, len(anchors))
        return Sample(tuple(anchors[(2 * step + 1) * len(anchors) // (2 * count)] for step in range(count)))

    @property
    def texts(self) -> list[int]:
        return sorted({text for text, _ in self.anchors})


@dataclass(frozen=True)
class Trial:
    # For each anchor: its mean log-likelihood, and the length that it would have accepted.
    likelihoods: Tensor
    lengths: Tensor
    # For each drafted slot: its mean negative log-likelihood.
    slot_losses: list[float]


class Scorer:
    def __init__(self, drafter: LoadedDrafter, recording: Recording, max_tokens: int) -> None:
        self.drafter, self.recording = drafter, recording
        self._tokens = [torch.tensor(text.tokens) for text in recording.texts]
        # vLLM drafts until the answer is long enough. Its first token comes with no draft.
        self._spans = [
            range(text.answer_start, min(text.answer_start + max_tokens, len(text.tokens)) - 1)
            for text in recording.texts
        ]
        self.longest = max(map(len, self._tokens))
        # The search scores only the tokens that occur, since a whole vocabulary would be most of its cost.
        self._rows = torch.isin(drafter.drafted, torch.cat(self._tokens)).nonzero()[:, 0]
        self._head = drafter.head_rows(self._rows)
        self.taps = drafter.model.fc.weight.split(recording.states(0, 0).shape[1], 1)
        self._share = functools.lru_cache(2 * len(self.taps) * len(self._tokens))(self._tap_share)
        self.trial = functools.cache(self._trial)

    def halves(self) -> tuple[Sample, Sample]:
        """Return the text to search on, and the text to confirm on: every other prompt, or else half of each answer."""
        spans = sorted(((text, span) for text, span in enumerate(self._spans) if span), key=lambda each: -each[1].stop)
        first, second = ([(text, at) for text, span in spans[side::2] for at in span] for side in (0, 1))
        if min(len(first), len(second)) < _LEAST_ANCHORS:
            first = [(text, at) for text, span in spans for at in span[: len(span) // 2]]
            second = [(text, at) for text, span in spans for at in span[len(span) // 2 :]]
        if min(len(first), len(second)) < _LEAST_ANCHORS:
            raise Refusal("The answers are too short to measure anything. Give more prompts, or allow more tokens.")
        return Sample(tuple(first)), Sample(tuple(second))

    def _tap_share(self, text: int, tap: int, layer: int) -> Tensor:
        return self.recording.states(text, layer).to(self.taps[tap]) @ self.taps[tap].T

    def _draft(self, settings: Settings, anchors: Sequence[Anchor]) -> tuple[Tensor, Tensor]:
        """Return the drafted slots' states, and the true tokens from each anchor on."""
        states, truths = [], []
        for text in dict.fromkeys(text for text, _ in anchors):
            shares = (self._share(text, tap, layer) for tap, layer in enumerate(settings.target_layer_ids))
            context, tokens = self.drafter.model.hidden_norm(sum(shares)), self._tokens[text]
            padded = torch.cat([tokens, torch.full([settings.block_size + 1], _NO_TOKEN)])
            for part in torch.tensor([at for each, at in anchors if each == text]).split(_ANCHORS_AT_ONCE):
                states.append(self.drafter.model(settings, self.drafter.embed, tokens, context, part))
                truths.append(padded[part[:, None] + torch.arange(states[-1].shape[1] + 1)])
        return torch.cat(states), torch.cat(truths)

    def _trial(self, settings: Settings, sample: Sample) -> Trial:
        states, truths = self._draft(settings, sample.anchors)
        flat = states.flatten(0, 1)
        logits = self.drafter.scores(flat @ self._head.T, flat, truths[:, :-1].flatten(), self._rows)
        logits = logits.view(*states.shape[:2], -1).nan_to_num(0).cpu()
        is_true = self.drafter.drafted[self._rows] == truths[:, 1:, None]
        lengths = 1 + is_true.gather(2, logits.argmax(2, keepdim=True))[..., 0].cumprod(1).sum(1)
        losses = -(logits.log_softmax(2) * is_true).sum((0, 2)) / is_true.sum((0, 2)).clamp(min=1)

        logits, is_true = logits[:, :_SCORED_SLOTS], is_true[:, :_SCORED_SLOTS]
        # No one slot may cost much more than a blind guess, or a few would decide the comparison.
        floor = -math.log(10 * len(self._rows))
        likelihoods = [
            ((logits / temperature).log_softmax(2).clamp(min=floor) * is_true).sum((1, 2))
            / is_true.sum((1, 2)).clamp(min=1)
            for temperature in _TEMPERATURES
        ]
        return Trial(max(likelihoods, key=torch.sum), lengths.float(), losses.tolist())

    def drafts(self, settings: Settings, clock: Clock) -> list[tuple[Anchor, int]]:
        """Go through every answer as vLLM would, and return each draft's anchor and how many tokens it had accepted."""
        anchors = [(text, span.start) for text, span in enumerate(self._spans) if span]
        drafts: list[tuple[Anchor, int]] = []
        while anchors and (clock.left > 0 or len(drafts) < _LEAST_DRAFTS):
            done = sum(accepted + 1 for _, accepted in drafts)
            clock.report("Measuring the acceptance length", done, sum(map(len, self._spans)))
            states, truths = self._draft(settings, anchors)
            chosen = self.drafter.choose(states.flatten(0, 1), truths[:, :-1].flatten()).view(len(anchors), -1)
            step = list(zip(anchors, (chosen == truths[:, 1:]).cumprod(1).sum(1).tolist(), strict=True))
            drafts += step
            anchors = [(text, at + gain + 1) for (text, at), gain in step if at + gain + 1 in self._spans[text]]
        return drafts
