"""Measuring the acceptance length of our own requests while clients are sending theirs."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import astuple, dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .._core.waiting import wait_until
from .._engines.client import Endpoint, RequestError
from .._engines.vllm import ACCEPTED_COUNTER, DRAFTS_COUNTER

_GENERATED = "vllm:generation_tokens_total"
_RUNNING = "vllm:num_requests_running"
_QUIET_ATTEMPTS = 5
_COUNTER_LAG = 2


class Unmeasured(DeployError):
    """The server answers, but nothing is known of how well it speculates."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The acceptance length could not be measured: {reason}")


@dataclass(frozen=True)
class Tally:
    drafts: int
    accepted: int
    tokens: int
    seconds: float
    # How many drafts had no token accepted, how many had one, and so on. Older vLLMs do not say.
    histogram: tuple[int, ...] = ()

    @classmethod
    def of_all(cls, tallies: Iterable[Tally]) -> Tally:
        *counts, histograms = zip(*map(astuple, tallies))
        drafts, accepted, tokens, seconds = map(sum, counts)
        return cls(drafts, accepted, tokens, seconds, tuple(map(sum, zip(*histograms))))

    @property
    def by_position(self) -> list[float]:
        return [round(sum(self.histogram[count:]) / self.drafts, 4) for count in range(1, len(self.histogram))]

    @property
    def acceptance_length(self) -> float:
        if self.drafts == 0:
            raise Unmeasured("vLLM made no drafts. Check speculative-config in dflash_vllm_args.")
        return 1 + self.accepted / self.drafts


def timed_answer(endpoint: Endpoint, prompt: str, max_tokens: int) -> tuple[Json, float]:
    began = time.monotonic()
    return endpoint.answer(prompt, max_tokens), time.monotonic() - began


def probe(endpoint: Endpoint, prompt: str, max_tokens: int, per_request: bool) -> Tally:
    if per_request:
        reply, seconds = timed_answer(endpoint, prompt, max_tokens)
        if own := (reply.get("metrics") or {}).get("speculative_decoding"):
            tokens = reply["usage"]["completion_tokens"]
            histogram = tuple(own.get("acceptance_histogram") or ())
            return Tally(own["num_spec_steps"], own["num_accepted_draft_tokens"], tokens, seconds, histogram)
    for _ in range(_QUIET_ATTEMPTS):
        if tally := _quiet_tally(endpoint, prompt, max_tokens):
            return tally
    raise Unmeasured(
        "this vLLM reports it only for all requests together, and other clients were never quiet. "
        "Use vLLM 0.32 or newer, or deploy at a quiet time."
    )


def _counters(endpoint: Endpoint) -> dict[str, float]:
    try:
        metrics = endpoint.metrics()
    except RequestError as error:
        if error.status is None:
            raise
        metrics = {}
    if DRAFTS_COUNTER not in metrics:
        raise Unmeasured(
            "vLLM reports no speculation metrics, so it is not speculating or its statistics are off. "
            "Remove disable-log-stats from its options if it is there."
        )
    return metrics


def _quiet_tally(endpoint: Endpoint, prompt: str, max_tokens: int) -> Tally | None:
    """Read the server-wide counters around one request, and trust them only if it had the server alone."""
    before = _counters(endpoint)
    reply, seconds = timed_answer(endpoint, prompt, max_tokens)
    own_tokens, after = reply["usage"]["completion_tokens"], dict(before)

    def growth(name: str) -> int:
        return round(after.get(name, 0) - before.get(name, 0))

    def caught_up() -> bool:
        after.update(_counters(endpoint))
        return _GENERATED not in after or growth(_GENERATED) >= own_tokens

    wait_until(caught_up, _COUNTER_LAG)
    if _GENERATED in after:
        alone = growth(_GENERATED) == own_tokens
    else:
        alone = not before.get(_RUNNING) and not after.get(_RUNNING)
    return Tally(growth(DRAFTS_COUNTER), growth(ACCEPTED_COUNTER), own_tokens, seconds) if alone else None
