"""The prompts with the target's greedy answers, as tokens."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jinja2 import TemplateError
from transformers import GenerationConfig

from .job import Clock, Json, OutOfTime, Refusal
from .target import Target
from .vocabulary import likeliest

MOST_PROMPT_TOKENS = 8192
SAME_MODEL = "Check that the server runs this very model, with its own chat template."
_TOKENS_TO_TIME = 3


@dataclass(frozen=True)
class Text:
    tokens: list[int]
    answer_start: int


def prompt_tokens(target: Target, prompt: str) -> list[int]:
    tokenizer, chat = target.tokenizer, [{"role": "user", "content": prompt}]
    if tokenizer.chat_template:
        try:
            text = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
        except TemplateError as error:
            raise Refusal(f"The chat template in {target.folder} fails on a lone user message: {error}") from None
        tokens: list[int] = tokenizer.encode(text, add_special_tokens=False)
    else:
        tokens = tokenizer.encode(prompt)
    if not tokens:
        raise Refusal(f"The tokenizer in {target.folder} makes no token of a prompt. Fetch its files again.")
    if len(tokens) > MOST_PROMPT_TOKENS:
        raise Refusal(f"A prompt has {len(tokens)} tokens, above the limit of {MOST_PROMPT_TOKENS}. Shorten it.")
    return tokens


def from_reply(target: Target, prompt: list[int], reply: Json) -> Text:
    """vLLM gives the tokens themselves. Other servers' text is split again, which seldom differs."""
    choice = reply["choices"][0]
    prompt = reply.get("prompt_token_ids") or choice.get("prompt_token_ids") or prompt
    message = choice.get("message") or {}
    # Where a model thinks all the same, that is what follows the prompt.
    text = choice.get("text") or message.get("reasoning_content") or message.get("content") or ""
    tokens = prompt + (choice.get("token_ids") or target.tokenizer.encode(text, add_special_tokens=False))
    if max(tokens) >= target.config.vocab_size:
        raise Refusal(f"An answer has tokens that the target lacks. {SAME_MODEL}")
    return Text(tokens, len(prompt))


def generate(target: Target, prompts: Sequence[list[int]], count: int, clock: Clock) -> list[Text]:
    """Answer in one batch, since a step costs about the same for many prompts as for one."""
    longest, ends, head = max(map(len, prompts)), end_tokens(target), target.head()
    tokens = torch.tensor([[0] * (longest - len(each)) + each for each in prompts])
    mask = torch.tensor([[0] * (longest - len(each)) + [1] * len(each) for each in prompts], device=target.device)
    answers: list[list[int]] = [[] for _ in prompts]
    cache, began = None, 0.0
    for step in range(count):
        clock.tick("Answering the prompts", step, count)
        if step == 1:
            began = time.monotonic()
        elif step == 1 + _TOKENS_TO_TIME and (time.monotonic() - began) / _TOKENS_TO_TIME * count > clock.left:
            raise OutOfTime("Answering the prompts")
        positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :]
        output = target.model(
            input_ids=tokens.to(target.device),
            attention_mask=mask,
            position_ids=positions,
            past_key_values=cache,
            use_cache=True,
        )
        cache, tokens = output.past_key_values, likeliest(output.last_hidden_state[:, -1], head)[1]
        mask = torch.cat([mask, mask.new_ones(len(mask), 1)], 1)
        for answer, token in zip(answers, tokens[:, 0].tolist(), strict=True):
            if ends.isdisjoint(answer[-1:]):
                answer.append(token)
        if all(answer[-1] in ends for answer in answers):
            break
    return [Text(prompt + answer, len(prompt)) for prompt, answer in zip(prompts, answers, strict=True)]


def end_tokens(target: Target) -> set[int]:
    given = None
    with contextlib.suppress(OSError, ValueError):
        given = GenerationConfig.from_pretrained(target.folder).eos_token_id
    return {target.tokenizer.eos_token_id, *(given if isinstance(given, list) else [given])} - {None}
