"""Measuring the acceptance length of our own requests while clients are sending theirs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .._core.waiting import wait_until
from .._engines.client import Endpoint

_DRAFTS = "vllm:spec_decode_num_drafts_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
_GENERATED = "vllm:generation_tokens_total"
_RUNNING = "vllm:num_requests_running"
_QUIET_ATTEMPTS = 5
_COUNTER_LAG = 2


@dataclass(frozen=True)
class Tally:
    drafts: int
    accepted: int


def _own_tally(reply: Json) -> Tally | None:
    figures = (reply.get("metrics") or {}).get("speculative_decoding")
    return Tally(figures["num_spec_steps"], figures["num_accepted_draft_tokens"]) if figures else None


def _counters(endpoint: Endpoint) -> dict[str, float]:
    metrics = endpoint.metrics()
    if _DRAFTS not in metrics:
        raise DeployError(
            "vLLM reports no speculation metrics, so it is not speculating or its statistics are off. "
            "Remove disable-log-stats from its options if it is there."
        )
    return metrics


def _quiet_tally(endpoint: Endpoint, prompt: str, max_tokens: int) -> Tally | None:
    """Read the server-wide counters around one request, and trust them only if it had the server alone."""
    before = _counters(endpoint)
    own_tokens = endpoint.chat(prompt, max_tokens)["usage"]["completion_tokens"]
    after = dict(before)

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
    return Tally(growth(_DRAFTS), growth(_ACCEPTED)) if alone else None


def _probe(endpoint: Endpoint, prompt: str, max_tokens: int, per_request: bool) -> Tally:
    if per_request and (tally := _own_tally(endpoint.chat(prompt, max_tokens))):
        return tally
    for _ in range(_QUIET_ATTEMPTS):
        if tally := _quiet_tally(endpoint, prompt, max_tokens):
            return tally
    raise DeployError(
        "The acceptance length could not be measured: this vLLM reports it only for all requests together, "
        "and other clients were never quiet. Use vLLM 0.32 or newer, or deploy at a quiet time."
    )


def measure_acceptance(endpoint: Endpoint, prompts: Sequence[str], max_tokens: int, per_request: bool) -> float:
    """Return 1 + accepted tokens / drafts over all the prompts."""
    tallies = [_probe(endpoint, prompt, max_tokens, per_request) for prompt in prompts]
    drafts = sum(tally.drafts for tally in tallies)
    if drafts == 0:
        raise DeployError(
            "vLLM made no drafts for the probes, so speculation is off or the answers were too short. "
            "Check speculative-config in dflash_vllm_args, dflash_probe_prompts and dflash_probe_max_tokens."
        )
    return 1 + sum(tally.accepted for tally in tallies) / drafts
