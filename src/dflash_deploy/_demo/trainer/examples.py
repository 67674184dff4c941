"""What the drafter learns from: the target's greedy answers, and its hidden states along them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase


@dataclass(frozen=True)
class Example:
    tokens: Tensor
    features: Tensor
    answer_start: int

    def anchors(self, block_size: int) -> Tensor:
        """Return each position in the answer that a whole block can start from."""
        return torch.arange(self.answer_start, len(self.tokens) - block_size + 1)

    def following(self, anchors: Tensor, block_size: int) -> Tensor:
        """Return the tokens that each anchor's block should draft."""
        return self.tokens[anchors[:, None] + torch.arange(1, block_size)]


def greedy_examples(
    target: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[str],
    new_tokens: int,
    layer_ids: Sequence[int],
) -> list[Example]:
    # One batch, because a decoding step costs about the same for eight prompts as for one.
    tokenizer.padding_side = "left"
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_dict=True, return_tensors="pt"
    )
    rows = target.generate(**batch, do_sample=False, max_new_tokens=new_tokens)
    examples = []
    for row, mask in zip(rows, batch["attention_mask"], strict=True):
        prompt_length = int(mask.sum())
        tokens = row[len(mask) - prompt_length :]
        hidden = target.base_model(tokens[None], output_hidden_states=True).hidden_states
        # hidden[0] is the embedding, so layer i's output is hidden[i + 1].
        features = torch.cat([hidden[layer + 1][0] for layer in layer_ids], -1)
        examples.append(Example(tokens, features, prompt_length))
    return examples
