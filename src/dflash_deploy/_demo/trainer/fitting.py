"""Making a small drafter memorise a few answers in about a hundred steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ansible_collections.dflash.deploy.plugins.plugin_utils._calibration.drafter import Drafter, Settings
from ansible_collections.dflash.deploy.plugins.plugin_utils._calibration.job import Json

from .examples import Example

_STEPS = 110
_PEAK_LEARNING_RATE = 3e-3
_ANCHORS_PER_EXAMPLE = 4
_STEPS_BETWEEN_RIVAL_SEARCHES = 20
# At full gain the first logits are so confidently wrong that undoing them takes many steps.
_FIRST_OUTPUT_GAIN = 0.4


def _initialised(config: Json, examples: Sequence[Example]) -> Drafter:
    drafter = Drafter(config)
    # A random projection already tells these few tokens apart, once the target's handful of huge
    # features no longer drown the rest. Leaving it frozen spares the largest product of each step.
    drafter.fc.requires_grad_(False)
    drafter.hidden_norm.requires_grad_(False)
    features = torch.cat([example.features[example.answer_start :] for example in examples])
    drafter.fc.weight.div_(features.square().mean(0).sqrt())
    nn.init.constant_(drafter.norm.weight, _FIRST_OUTPUT_GAIN)
    return drafter


def _draft_random_blocks(
    drafter: Drafter, settings: Settings, embeddings: Tensor, examples: Sequence[Example], contexts: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the final state of each drafted slot, and the token that it should predict."""
    states, labels = [], []
    for example, context in zip(examples, contexts, strict=True):
        possible = example.anchors(settings.block_size)
        anchors = possible[torch.randperm(len(possible))[:_ANCHORS_PER_EXAMPLE]]
        states.append(drafter(settings, embeddings.__getitem__, example.tokens, context, anchors))
        labels.append(example.following(anchors, settings.block_size))
    return torch.cat(states).flatten(0, 1), torch.cat(labels).flatten()


def fit(
    config: Json,
    examples: Sequence[Example],
    embeddings: Tensor,
    head: Tensor,
    report: Callable[[str], None],
) -> Drafter:
    drafter = _initialised(config, examples)
    contexts = [drafter.context(example.features) for example in examples]
    trained = [parameter for parameter in drafter.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, betas=(0.9, 0.95), weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _PEAK_LEARNING_RATE, _STEPS, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    # The full softmax would dominate the cost, so score only the tokens that occur,
    # and any rival that was ever caught winning over the whole vocabulary.
    scored = torch.cat([example.tokens for example in examples]).unique()
    for step in range(1, _STEPS + 1):
        states, labels = _draft_random_blocks(drafter, Settings.of(config), embeddings, examples, contexts)
        if step % _STEPS_BETWEEN_RIVAL_SEARCHES == 0:
            scored = torch.cat([scored, (states.detach() @ head.T).argmax(-1)]).unique()
        loss = functional.cross_entropy(states @ head[scored].T, torch.searchsorted(scored, labels))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        schedule.step()
        if step % 10 == 0:
            report(f"step {step} of {_STEPS}, loss {loss.item():.3f}")
    return drafter
