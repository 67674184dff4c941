"""Planning a tune's candidates as a deploy of each would, while the old server serves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._core.arguments import Staged
from .._core.benchmark import Candidate
from .._core.secrets import redact
from .._core.settings import SecretSettings, Settings
from .._engines import vllm
from .._planning.builder import DRAFT_TOKENS
from .._records.survey import Survey
from .launch_checks import Tools, check_launch
from .sweep import Planned

_USUAL_TOKENS = (0, 3, 7)


def own_choices(secret: SecretSettings) -> list[str]:
    """Return the entries of dflash_vllm_args that would win over the advice."""
    if vllm.turns_speculation_off(secret.vllm_args):
        return [vllm.SPECULATION]
    speculation = vllm.normalise(secret.vllm_args).get(vllm.SPECULATION, {})
    return [name for name in (DRAFT_TOKENS, vllm.SCHEDULE, "model") if name in speculation]


def plan_candidates(
    found: Survey,
    drafters: Sequence[Staged],
    tools: Tools,
    settings: Settings,
    secret: SecretSettings,
    check_mode: bool,
) -> tuple[list[Planned], list[Candidate]]:
    """Return those to try, in the order that saves the most starts, and those that are ruled out already."""
    options, chosen = vllm.normalise(secret.vllm_args), own_choices(secret)
    if vllm.SPECULATION in options:
        options[vllm.SPECULATION] = {k: v for k, v in options[vllm.SPECULATION].items() if k not in chosen}
    secret = replace(secret, vllm_args={**options, "enable-log-requests": None, "enable-log-outputs": None})
    planned, ruled_out = [], []
    for candidate, staged in _asked_for(drafters, settings):
        if candidate.tokens > staged.speculative_tokens:
            ruled_out.append(replace(candidate, reason=f"The drafter's block holds only {staged.speculative_tokens}."))
            continue
        own = replace(settings, speculative_tokens=candidate.tokens or None, num_speculative_tokens_per_batch_size=[])
        plan = check_launch(found, staged, tools, own, secret, check_mode).plan
        if plan.findings.problems:
            ruled_out.append(
                replace(candidate, reason=redact(" ".join(plan.findings.problems), plan.release.secrets()))
            )
        else:
            planned.append(
                Planned(candidate, plan.release, plan.staged.vllm_version, plan.fit.at_once if plan.fit else None)
            )
    # Where none holds the highest load, as under a max-num-seqs, it is the same for all.
    load = min(max(map(int, settings.bench_concurrency)), max((each.at_once or 0 for each in planned), default=0))
    for each in [each for each in planned if each.at_once and each.at_once < load and not settings.ignore_fit]:
        planned.remove(each)
        ruled_out.append(
            replace(each.candidate, reason=f"It would hold only {each.at_once} of {load} requests at once.")
        )
    longest = {each.candidate.drafter: each for each in planned if each.candidate.tokens}.values()
    # The longest draft tells the acceptance of the others, and plain vLLM sets the bar for them.
    return [*longest, *(each for each in planned if each not in longest)], ruled_out


def _asked_for(drafters: Sequence[Staged], settings: Settings) -> list[tuple[Candidate, Staged]]:
    """Plain vLLM comes first, and each drafter's lengths in rising order."""
    asked = sorted(set(map(int, settings.tune_tokens)))
    plain = replace(drafters[0], drafter=None, speculative_tokens=0, drafter_mib=0, drafter_config={})
    pairs = [(Candidate("plain vLLM", 0), plain)] if 0 in (asked or _USUAL_TOKENS) else []
    for staged in (each for each in drafters if each.drafter):
        usual = [*(each for each in _USUAL_TOKENS if each < staged.speculative_tokens), staged.speculative_tokens]
        of = f" of {staged.drafter_name}" * (len(drafters) > 1)
        pairs += [
            (Candidate(f"draft {each}{of}", each, staged.drafter_name), staged) for each in asked or usual if each
        ]
    return pairs
