"""The requests under which DFlash is known to fail when a single short one passes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._core.errors import DeployError
from .._engines.client import Endpoint, RequestError
from .._engines.vllm import SCHEDULE, SPECULATION, whole_number
from .._records.release import Release
from .._records.state import Baseline, Gate
from .acceptance import Tally, Unmeasured, probe, send_counted
from .traffic import Traffic, send

_LONG_ANSWER = 128
# A first prompt of about this length is reported to exhaust a GPU that is too full. A CPU would take minutes.
_LONG_ON_GPU = 8192
_LONG_ON_CPU = 1024
_MARGIN = 256
_SAMPLE_LINES = 10
_COLLAPSED = 0.5
# A batch repeats some probes more than others, which moves its acceptance length a little.
_SAME = 0.9


def send_batch(endpoint: Endpoint, gate: Gate, concurrency: int) -> tuple[Traffic, Tally | None]:
    with _under_load(concurrency):
        return send_counted(endpoint, gate.prompts, gate.max_tokens, concurrency)


@contextlib.contextmanager
def _under_load(concurrency: int) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise DeployError(f"It failed under {concurrency} concurrent requests: {error}") from error


def check_batch_acceptance(release: Release, gate: Gate, alone: float, batch: float | None) -> list[str]:
    """Some attention backends spoil the drafts only in a batch."""
    if SCHEDULE in str(release.options.get(SPECULATION)):
        return []
    if batch is None:
        return ["The acceptance length under load could not be measured: other clients moved vLLM's counters."]
    said = (
        f"Its acceptance length falls from {alone:.2f} alone to {batch:.2f} under load. "
        "Try another attention_backend in the speculative-config of dflash_vllm_args."
    )
    if batch < min(gate.min_acceptance, _SAME * alone):
        raise DeployError(f"{said} dflash_min_acceptance is {gate.min_acceptance:g}.")
    return [said] if batch - 1 < _COLLAPSED * (alone - 1) else []


def check_at_once(
    release: Release, endpoint: Endpoint, gate: Gate, batch: Traffic, baseline: Baseline
) -> tuple[int | None, list[str]]:
    """Return the most requests that ran at once, and warnings. A server that queues them answers them all too."""
    wanted, runs = batch.concurrency, [batch]
    limit = whole_number(release.options, "max-num-seqs", wanted) * whole_number(release.options, "data-parallel-size")
    if batch.most_running < min(wanted, limit):
        # Short answers may have ended before the last began. These cannot, and the spare ones fill every rank.
        with _under_load(wanted):
            runs.append(send(endpoint, ["Count."], gate.max_tokens, wanted + wanted // 4, ignore_eos=True))
    most = max(run.most_running for run in runs)
    if most >= wanted or wanted == 1:
        return max(most, 1), []
    if not runs[-1].queued:
        return None, [f"vLLM's metrics did not show whether it ran {wanted} requests at once."]
    said = f"It ran only {most} of {wanted} requests at once, and the others waited."
    if runs[-1].was_shared:
        return most, [f"{said} Other clients' requests may have filled its cache."]
    fix = "Raise max-num-seqs" if most >= limit else "Set fewer dflash_speculative_tokens or give it more cache"
    if baseline.must_hold:
        raise DeployError(f"{said} {fix}, or lower dflash_concurrency.")
    return most, [f"{said} {fix}, if your clients send more."]


def send_long_prompt(endpoint: Endpoint, gate: Gate, window: int, on_gpu: bool, short: Tally | None) -> list[str]:
    """Send the first probe again behind a long preamble, and return warnings. `short` is how it did alone."""
    answer = min(gate.max_tokens, _LONG_ANSWER)
    wanted = max(window + 2 * _MARGIN, _LONG_ON_GPU if on_gpu else _LONG_ON_CPU)
    tokens = min(wanted, (_context_of(endpoint) or wanted + answer + _MARGIN) - answer - _MARGIN)
    try:
        prompt = _padded(gate.prompts[0], _lines_for(endpoint, gate.prompts[0], tokens))
        long = probe(endpoint, prompt, answer)
        collapsed = short and long.acceptance_length - 1 < _COLLAPSED * (short.acceptance_length - 1)
    except Unmeasured:
        return []
    except RequestError as error:
        if error.status == 400:
            return [f"vLLM refused a prompt of about {tokens} tokens, so long prompts are untried. {error}"]
        raise DeployError(
            f"It failed on a long prompt, of about {tokens} tokens: {error} If it ran out of memory, "
            "lower gpu-memory-utilization in dflash_vllm_args."
        ) from error
    if not short or not collapsed or tokens <= max(window, _LONG_ON_CPU - 1):
        return []
    return [
        f"Acceptance collapses on a long prompt: {long.acceptance_length:.2f} at about {tokens} tokens, against "
        f"{short.acceptance_length:.2f} for the same question alone. Check the drafter's sliding_window, "
        "layer_types and rope_theta."
    ]


def _context_of(endpoint: Endpoint) -> int | None:
    with contextlib.suppress(RequestError, LookupError, TypeError, ValueError):
        return int(endpoint.document("/v1/models")["data"][0]["max_model_len"])
    return None


def _padded(prompt: str, lines: int) -> str:
    """Every line has as many tokens as the next."""
    notes = (f"Note {1000 + number % 9000}: nothing was reported at this hour.\n" for number in range(lines))
    return f"{''.join(notes)}\nLeave those notes aside. {prompt}"


def _lines_for(endpoint: Endpoint, prompt: str, tokens: int) -> int:
    """Let the server's own tokenizer say how long a line is."""
    if tokens < 2 * _MARGIN:
        return 0
    replies = [endpoint.answer(_padded(prompt, lines), 1) for lines in (0, _SAMPLE_LINES)]
    bare, sample = (reply["usage"].get("prompt_tokens", 0) for reply in replies)
    words = len(_padded("", 1).split()) - len(_padded("", 0).split())
    return int(max(tokens - bare, 0) / max((sample - bare) / _SAMPLE_LINES, words))
