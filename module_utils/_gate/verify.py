"""The checks that a server must pass before it counts as current."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .._core.errors import DeployError
from .._core.files import Json
from .._core.results import Measured
from .._core.waiting import wait_until
from .._drafter.spelling import HOLDS_GUESSES
from .._engines.client import Endpoint
from .._engines.load import cache_blocks
from .._engines.logs import stage_of_start
from .._host.processes import Process
from .._models.model_config import language_model
from .._records.changes import drafter_config
from .._records.release import Release
from .._records.state import LEAST_TOKENS, Baseline, Gate
from .._services.base import Service
from .acceptance import PoorAcceptance, Tally, Unmeasured, probe
from .baseline import check_abilities
from .load_probes import check_at_once, check_batch_acceptance, send_batch, send_long_prompt
from .speed import Speed, check_speed, speed_warnings
from .traffic import Traffic, send
from .vram import check_after_start

_SECONDS_BETWEEN_LOOKS = 3
_LOGGED_LAYERS = re.compile(r"auxiliary layers from [\w ]+: [(\[]([\d, ]+)")


class _Stages:
    """Reading a log takes time from the start, so it is done seldom."""

    def __init__(self, service: Service) -> None:
        self._service, self._looked_at = service, time.monotonic()
        self._posted: set[str | None] = {None}

    def post_any_new(self) -> None:
        if time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LOOKS:
            with contextlib.suppress(DeployError, OSError):
                if (stage := stage_of_start(self._service.log())) not in self._posted:
                    self._posted.add(stage)
                    self._service.instance.progress.post(str(stage))
            self._looked_at = time.monotonic()


def await_health(service: Service, main: Process | None, timeout: float) -> None:
    """Wait long for a server that is loading, and not at all for one that has exited."""
    endpoint, stages = service.release.endpoint, _Stages(service)

    def healthy() -> bool:
        stages.post_any_new()
        if main is None or not main.alive():
            raise DeployError("It exited before it was healthy.")
        return endpoint.healthy()

    if not wait_until(healthy, timeout):
        raise DeployError(f"It was not healthy after {timeout:g} s. If it needs longer, raise dflash_start_timeout.")
    if service.holds_port() is False:
        raise DeployError(f"Another process answers on {endpoint}. Stop whatever starts that one again.")


@dataclass(frozen=True)
class Probed:
    """What the probes measured, before anything is made of it."""

    endpoint: Endpoint
    alone: Traffic | None = None
    tallies: list[Tally] = field(default_factory=list)
    unmeasured: Unmeasured | None = None


def verify(service: Service, main: Process | None, gate: Gate | None, load: Baseline) -> Measured:
    """Hold a healthy server to the gate. An adopted one has no gate, and need only generate."""
    return judge(service, main, gate, measure(service, gate), load)


def measure(service: Service, gate: Gate | None) -> Probed:
    release = service.release
    if gate is None:
        return Probed(release.endpoint.check_generates())
    _check_layer_ids(service, drafter_config(release))
    # This also warms the server up, before it is timed.
    endpoint = replace(release.endpoint, timeout=gate.timeout).check_generates()
    endpoint.check_other_keys()
    alone = send(endpoint, gate.prompts, gate.max_tokens)
    if not release.drafter:
        return Probed(endpoint, alone)
    try:
        pairs = zip(gate.prompts, alone.replies)
        tallies = [Tally.of_reply(reply) or probe(endpoint, prompt, gate.max_tokens) for prompt, reply in pairs]
    except Unmeasured as error:
        return Probed(endpoint, alone, unmeasured=error)
    return Probed(endpoint, alone, tallies)


def judge(
    service: Service,
    main: Process | None,
    gate: Gate | None,
    probed: Probed,
    baseline: Baseline,
    idle_mib: Mapping[str, int] | None = None,
) -> Measured:
    """The figures come first, so that a server which fails them does not lengthen the outage with load tests."""
    measured = _pass_gate(service, gate, probed, baseline) if gate else Measured()
    if main is None or not main.alive():
        raise DeployError("It was healthy, and then died while answering.")
    if gate is None or idle_mib is None:
        return measured
    taken, warnings = check_after_start(service.release.footprint, idle_mib, {each.pid for each in service.processes()})
    by_follower, of_followers = service.check_followers()
    cautions = measured.cautions + warnings + of_followers
    return replace(measured, vram_mib=taken, followers_vram_mib=by_follower or None, cautions=cautions)


def _pass_gate(service: Service, gate: Gate, probed: Probed, baseline: Baseline) -> Measured:
    release, endpoint = service.release, probed.endpoint
    config = drafter_config(release)
    measured = _pass_acceptance(gate, probed, config) if release.drafter else Measured()
    short = probed.tallies[0] if measured.acceptance_length else None
    check_abilities(endpoint, baseline)
    measured = _pass_load(release, gate, probed, baseline, measured)
    window = config.get("dflash_config", {}).get("swa_window_size") or language_model(config).get("sliding_window") or 0
    warnings = send_long_prompt(endpoint, gate, window, bool(release.footprint.gpus), short)
    if not endpoint.chats:
        warnings.append("It refuses chat requests, as a model with no chat template does. The probes went as text.")
    if not endpoint.healthy():
        raise DeployError("It answered every probe, but is no longer healthy.")
    return replace(measured, cautions=measured.cautions + warnings, cache_blocks=cache_blocks(endpoint))


def _pass_acceptance(gate: Gate, probed: Probed, config: Json) -> Measured:
    try:
        if probed.unmeasured:
            raise probed.unmeasured
        total = _check_acceptance(Tally.of_all(probed.tallies), gate, config)
    except Unmeasured as error:
        # Any server has an acceptance length of 1.
        if gate.min_acceptance > 1:
            raise
        return Measured(cautions=[str(error)])
    return Measured(total.acceptance_length, acceptance_by_position=total.by_position)


def _pass_load(release: Release, gate: Gate, probed: Probed, baseline: Baseline, measured: Measured) -> Measured:
    endpoint = probed.endpoint
    assert probed.alone is not None

    def timed(traffic: Traffic, before: float | None) -> Speed:
        """A first run may have met a kernel that was not compiled yet, so a poor figure gets a second try."""
        speed = Speed(traffic, before, baseline.min_speedup)
        if speed.is_slower or speed.is_too_slow:
            again = replace(speed, traffic=send_batch(endpoint, gate, traffic.concurrency)[0])
            speed = max(speed, again, key=lambda each: each.speedup)
        check_speed(speed, baseline)
        return speed

    alone = timed(probed.alone, baseline.tokens_per_second)
    traffic, tally = send_batch(endpoint, gate, baseline.concurrency)
    acceptance = tally.acceptance_length if tally and tally.drafts else None
    warnings = list(measured.cautions)
    if measured.acceptance_length:
        warnings += check_batch_acceptance(release, gate, measured.acceptance_length, acceptance)
    ran_at_once, queueing = check_at_once(release, endpoint, gate, traffic, baseline)
    batch = timed(traffic, baseline.batch_tokens_per_second)
    return replace(
        measured,
        tokens_per_second=alone.traffic.tokens_per_second,
        tokens_per_second_before=alone.before,
        concurrency=baseline.concurrency,
        batch_acceptance_length=acceptance,
        batch_tokens_per_second=batch.traffic.tokens_per_second,
        batch_tokens_per_second_before=batch.before,
        ran_at_once=ran_at_once,
        slower=", and ".join(str(speed) for speed in (alone, batch) if speed.is_slower) or None,
        cautions=warnings + queueing + speed_warnings([alone, batch], baseline),
    )


def _check_acceptance(total: Tally, gate: Gate, config: Json) -> Tally:
    if total.tokens < LEAST_TOKENS:
        raise Unmeasured(
            f"that takes {LEAST_TOKENS} tokens, and the probes generated {total.tokens}. "
            "Give dflash_probe_prompts more prompts, or ones with longer answers."
        )
    if total.acceptance_length < gate.min_acceptance:
        raise PoorAcceptance(
            f"It is healthy, but its acceptance length is {total.acceptance_length:.2f}, below dflash_min_acceptance "
            f"({gate.min_acceptance:g}). {_suspects(config.get(HOLDS_GUESSES))}",
            total.acceptance_length,
        )
    return total


def _suspects(guessed: list[str] | None) -> str:
    prompts = "Or this drafter may not suit these prompts: set dflash_probe_prompts to some that your clients send."
    if not guessed:
        return f"No field of its config is a guess, so check that the drafter was made for this target. {prompts}"
    return (
        f"Either the drafter was made for another target, or a guessed field of its config is wrong: "
        f"{', '.join(guessed)}. Have them measured with dflash_calibrate: true or `dflash-deploy calibrate`, "
        f"or set them in dflash_drafter_config. {prompts}"
    )


def _check_layer_ids(service: Service, config: Json) -> None:
    """Ids that are off by one barely move the acceptance length. vLLM logs each id plus one."""
    ids = config.get("dflash_config", {}).get("target_layer_ids", [])
    expected = config.get("eagle_aux_hidden_state_layer_ids") or [each + 1 for each in ids]
    with contextlib.suppress(OSError):
        logged = [[int(each) for each in re.findall(r"\d+", text)] for text in _LOGGED_LAYERS.findall(service.log())]
        if expected and logged and logged[-1] != expected:
            raise DeployError(
                f"vLLM logs that it reads the target's layers {logged[-1]}, where the drafter's target_layer_ids, "
                f"{ids}, should give {expected}. Use a newer vLLM."
            )
