"""Finding out what the old server can do, and holding the new one to it."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from .._core.errors import DeployError
from .._core.settings import Settings
from .._engines.abilities import ABILITIES, can, model_names
from .._engines.client import Endpoint, RequestError
from .._records.release import Release
from .._records.state import Baseline, Gate
from .acceptance import timed_answer

_PARSERS = {"tool_calls": "tool-call-parser", "reasoning": "reasoning-parser"}


def take_baseline(old: Release | None, new: Release, settings: Settings) -> Baseline:
    """A server that is unwell sets no standard: replacing it may be the cure."""
    if old is None or not old.endpoint.healthy():
        return Baseline()
    endpoint = replace(old.endpoint, timeout=Gate.of(settings).timeout)
    renamed = old.endpoint.model != new.endpoint.model or "model_names" in settings.may_lose
    names = [] if renamed else model_names(endpoint)
    abilities: list[str] = []
    speed = None
    with contextlib.suppress(RequestError):
        endpoint = _after_test_request(endpoint)
        # One by one, so that a request that times out costs only what comes after it.
        abilities.extend(each for each in ABILITIES if each not in settings.may_lose and can(endpoint, each))
        timings = [timed_answer(endpoint, prompt, settings.probe_max_tokens) for prompt in settings.probe_prompts]
        speed = sum(reply["usage"]["completion_tokens"] for reply, _ in timings) / sum(time for _, time in timings)
    _refuse_sure_losses(abilities, old, new)
    # A release of ours speculates already, so the next one need not outrun it.
    return Baseline(names, abilities, speed, settings.min_speedup if old.adopted else None)


def _after_test_request(endpoint: Endpoint) -> Endpoint:
    """A server that fails one request may still have abilities to lose, its key above all."""
    try:
        return endpoint.check_generates()
    except RequestError as error:
        if error.status is None:
            raise
    return endpoint


def _refuse_sure_losses(abilities: list[str], old: Release, new: Release) -> None:
    for ability, option in _PARSERS.items():
        had_parser = option in old.profile.options or option in old.options
        if ability in abilities and had_parser and option not in new.options:
            raise DeployError(
                f"The old server can {ABILITIES[ability][0]}, and vLLM would have no {option} to do so. "
                f"Nothing was stopped. Set {option} in dflash_vllm_args, or add {ability} to dflash_may_lose."
            )


def check_abilities(endpoint: Endpoint, baseline: Baseline) -> None:
    served = model_names(endpoint) if baseline.model_names else []
    lost = {each: ABILITIES[each][0] for each in baseline.abilities if not can(endpoint, each)}
    if missing := [name for name in baseline.model_names if name not in served]:
        lost["model_names"] = f"serve the model {', '.join(missing)}"
    if lost:
        raise DeployError(
            f"Unlike the old server, it does not {' or '.join(lost.values())}. "
            f"Mend that in dflash_vllm_args, or add {', '.join(lost)} to dflash_may_lose."
        )


def check_speed(tokens_per_second: float, baseline: Baseline) -> list[str]:
    """Return warnings. A good acceptance length does not prove a speed-up."""
    before = baseline.tokens_per_second
    if before is None:
        unmeasured = "The old server's speed could not be measured, so dflash_min_speedup was not applied."
        return [unmeasured] if baseline.min_speedup else []
    if baseline.min_speedup and tokens_per_second < baseline.min_speedup * before:
        raise DeployError(
            f"It generates {tokens_per_second:.1f} tokens/s against the old server's {before:.1f}, a speed-up of "
            f"{tokens_per_second / before:.2f}, below dflash_min_speedup ({baseline.min_speedup:g})."
        )
    return []
