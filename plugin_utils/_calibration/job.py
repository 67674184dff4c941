"""What is asked, and how the answer is given: one line of JSON for each event."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


class Refusal(Exception):
    """Its message names the cause and the fix."""


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Job:
    target: str
    # Paths, by the names that vLLM would see.
    drafter_files: dict[str, str]
    # The rebuilt config, and the last keys of the fields that may change.
    config: Json
    uncertain: list[str]
    # It is known that there is a window, even where its size or its layers are not.
    must_slide: bool
    prompts: list[str]
    max_tokens: int
    # More than max_tokens, since the last block reaches beyond the answer.
    answer_tokens: int
    # A server's reply to each prompt, where one was asked.
    replies: list[Json] | None
    seconds: float
    cache: str
    spare_bytes: int
    # On the one card that is visible, if any is.
    spare_gpu_bytes: int


def tell(**event: object) -> None:
    print(json.dumps({"calibration": event}), flush=True)


class Clock:
    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._told = ("", 0.0)

    @property
    def left(self) -> float:
        return self._deadline - time.monotonic()

    def report(self, step: str, done: int, total: int) -> None:
        if step != self._told[0] or time.monotonic() - self._told[1] > 0.2:
            self._told = (step, time.monotonic())
            tell(step=step, done=done, total=total)

    def tick(self, step: str, done: int, total: int) -> None:
        """Report, and give up if the time is spent."""
        self.report(step, done, total)
        if self.left <= 0:
            raise OutOfTime(step)
