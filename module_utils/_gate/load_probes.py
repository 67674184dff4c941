"""The requests under which DFlash is known to fail when a single short one passes."""

from __future__ import annotations

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

from .._core.errors import DeployError
from .._engines.client import Endpoint, RequestError
from .._records.state import Gate
from .acceptance import Tally, Unmeasured, probe

_AT_ONCE = 8
_SHORT_ANSWER = 32
_LONG_ANSWER = 128
# A first prompt of about this length is reported to exhaust a GPU that is too full. A CPU would take minutes.
_LONG_ON_GPU = 8192
_LONG_ON_CPU = 1024
_MARGIN = 256
_SAMPLE_LINES = 10
_COLLAPSED = 0.5


def send_at_once(endpoint: Endpoint, gate: Gate) -> None:
    prompts = itertools.islice(itertools.cycle(gate.prompts), _AT_ONCE)
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        list(pool.map(lambda prompt: endpoint.answer(prompt, min(gate.max_tokens, _SHORT_ANSWER)), prompts))
    except RequestError as error:
        raise DeployError(f"It failed under {_AT_ONCE} concurrent requests: {error}") from error
    finally:
        # A cancelled cutover must not wait for them.
        pool.shutdown(wait=False)


def send_long_prompt(endpoint: Endpoint, gate: Gate, window: int, on_gpu: bool, short: Tally | None) -> list[str]:
    """Send the first probe again behind a long preamble, and return warnings. `short` is how it did alone."""
    answer = min(gate.max_tokens, _LONG_ANSWER)
    wanted = max(window + 2 * _MARGIN, _LONG_ON_GPU if on_gpu else _LONG_ON_CPU)
    tokens = min(wanted, (_context_of(endpoint) or wanted + answer + _MARGIN) - answer - _MARGIN)
    try:
        prompt = _padded(gate.prompts[0], _lines_for(endpoint, gate.prompts[0], tokens))
        long = probe(endpoint, prompt, answer, per_request=True)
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
