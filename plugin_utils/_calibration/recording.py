"""Every layer's hidden states along the texts, kept on disk."""

from __future__ import annotations

import functools
import hashlib
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from .job import Clock, Job, Refusal
from .target import Target
from .texts import SAME_MODEL, Text, end_tokens
from .vocabulary import likeliest

TOKENS_AT_ONCE = 4096
_CHECKED_TOKENS = 16
# A quantised server, or one with a repetition penalty, differs from the weights now and then.
_LEAST_AGREEMENT = 0.5


class Recording:
    """Only the latest is kept, since a large target's takes gigabytes."""

    def __init__(self, job: Job, target: Target, prompts: Sequence[list[int]]) -> None:
        files = [(str(each.resolve()), each.stat().st_size, each.stat().st_mtime_ns) for each in target.files]
        # By their tokens, since another chat template or tokenizer makes other text of the same prompts.
        asked = [prompts, job.answer_tokens, sorted(end_tokens(target))]
        question = json.dumps([files, target.config.to_json_string(), *asked])
        self._folder = Path(job.cache, f"states-{hashlib.sha256(question.encode()).hexdigest()[:12]}")
        self._index = self._folder / "texts.json"
        self.layers = len(target.layers)

    @property
    def exists(self) -> bool:
        return self._index.is_file()

    @functools.cached_property
    def texts(self) -> list[Text]:
        return [Text(**each) for each in json.loads(self._index.read_bytes())]

    def states(self, text: int, layer: int) -> Tensor:
        with safe_open(self._file(text, layer), "pt") as file:
            return file.get_tensor("states")

    def _file(self, text: int, layer: int) -> Path:
        return self._folder / f"{text}-{layer}.safetensors"

    def make_room(self, target: Target, tokens: int) -> None:
        for earlier in self._folder.parent.glob("states-*"):
            shutil.rmtree(earlier)
        # The prompts may be private.
        self._folder.mkdir(mode=0o700, parents=True)
        needed, free = 2 * tokens * self.layers * target.config.hidden_size, shutil.disk_usage(self._folder).free
        if 2 * needed > free:
            raise Refusal(
                f"The hidden states need {needed / 2**30:.1f} GiB under {self._folder.parent}, which is more than half "
                "of what is free there. Make room, or use fewer or shorter prompts."
            )

    def make(self, target: Target, texts: Sequence[Text], clock: Clock) -> None:
        batches, passes = list(_batches(texts)), itertools.count()
        finals, expected = [], []
        for batch in batches:

            def save(layer: int, states: Tensor, batch: list[int] = batch) -> None:
                clock.tick("Running the target", next(passes), len(batches) * self.layers)
                for row, number in zip(states, batch, strict=True):
                    kept = row[: len(texts[number].tokens)].to("cpu", torch.bfloat16)
                    save_file({"states": kept}, self._file(number, layer))

            # Padding on the right changes nothing before it.
            rows = [torch.tensor(texts[number].tokens) for number in batch]
            outputs = target.run(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), save)
            for output, text in zip(outputs, (texts[number] for number in batch), strict=True):
                answer = text.tokens[text.answer_start :][:_CHECKED_TOKENS]
                finals.append(output[text.answer_start - 1 :][: len(answer)].clone())
                expected += answer
        _check_agreement(likeliest(torch.cat(finals), target.head())[1][:, 0], expected)
        partial = self._index.with_suffix(".partial")
        partial.write_text(json.dumps([asdict(text) for text in texts]))
        partial.replace(self._index)


def _batches(texts: Sequence[Text]) -> Iterator[list[int]]:
    waiting = sorted(range(len(texts)), key=lambda number: -len(texts[number].tokens))
    while waiting:
        count = max(1, TOKENS_AT_ONCE // len(texts[waiting[0]].tokens))
        yield waiting[:count]
        waiting = waiting[count:]


def _check_agreement(predicted: Tensor, expected: list[int]) -> None:
    agreement = float((predicted == torch.tensor(expected)).float().mean())
    if agreement < _LEAST_AGREEMENT:
        raise Refusal(f"The target's weights predict only {agreement:.0%} of the answers' tokens. {SAME_MODEL}")
