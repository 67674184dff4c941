"""Working out the new release from the old server, the staged files and the settings. No I/O here."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from .._core.arguments import Staged
from .._core.errors import DeployError
from .._core.files import Json
from .._core.findings import Findings
from .._core.results import Fit
from .._core.secrets import MASK, is_secret
from .._core.settings import SecretSettings, Settings
from .._drafter.vendors import method_of
from .._engines import vllm
from .._engines.options import to_words
from .._gpus.nvidia import to_uuids
from .._host.accounts import Account
from .._models.model_config import language_model
from .._records.release import Footprint, Launch, Profile, Release
from .._records.state import LEAST_TOKENS
from .._records.survey import Survey
from . import speculation
from .builder import DRAFT_TOKENS, LaunchBuilder
from .context import POSITIONS, check_context, settle_drafters_positions
from .differences import inherited_from, note_differences
from .fit import CONTEXT, Load, fit, gib
from .memory import UTILIZATION, GpuMemory
from .need import Estimate
from .ranks import Rank, spread

_SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# An image has its own programs, libraries and certificates, and its caches are under HOME.
_OF_THE_HOST = re.compile(
    r"(LD_LIBRARY_|CUDA_)?PATH|\w+_(HOME|CACHE|CACHE_(PATH|DIR)|ROOT)|HF_TOKEN_PATH|SSL_CERT_\w+|REQUESTS_CA_BUNDLE"
)
# These follow the memory that other processes hold just now.
_VOLATILE = (UTILIZATION, CONTEXT, DRAFT_TOKENS, "max-num-seqs", "max-num-batched-tokens")


@dataclass(frozen=True)
class Placement:
    """Under what, as whom and where the server runs."""

    runner: str
    account: Account
    home: str
    # The runtime's own way to run `vllm serve` with these arguments, variables, folder and user.
    launch: Callable[[list[str], dict[str, str], str, Account], Launch]
    cards: Mapping[str, GpuMemory] = field(default_factory=dict)
    in_image: bool = False
    rank: Rank | None = None


@dataclass(frozen=True)
class Plan:
    release: Release
    findings: Findings
    vram: list[str]
    fit: Fit | None
    # It names another drafter's folder than was staged, if the config had to be changed.
    staged: Staged


def plan_release(
    found: Survey, staged: Staged, placement: Placement, settings: Settings, secret: SecretSettings
) -> Plan:
    profile, old = _profile(found, staged, settings, secret), found.old
    if placement.rank and placement.rank.number:
        # It has the head's options, as if the operator had given them.
        profile = replace(profile, options={"model": staged.target}, overridden=[])
    if old and not old.adopted and set(profile.overridden) >= set(old.profile.overridden):
        # A neighbour's memory comes and goes, and our estimates improve. Neither is a reason for a restart.
        builder = _builder(profile, staged, placement, settings, secret)
        _keep_volatile_options(builder, old)
        kept = _plan(builder, profile, found, placement, replace(settings, ignore_fit=True))
        holds_the_load = not settings.concurrency or (kept.fit and kept.fit.at_once >= settings.concurrency)
        if kept.release.id == old.id and (holds_the_load or set(profile.overridden) == set(old.profile.overridden)):
            return replace(kept, release=old)
    plan = _plan(_builder(profile, staged, placement, settings, secret), profile, found, placement, settings)
    return replace(plan, release=old) if old and old.id == plan.release.id else plan


def _keep_volatile_options(builder: LaunchBuilder, old: Release) -> None:
    names = set(_VOLATILE) - builder.fixed
    if DRAFT_TOKENS in names and old.drafter:
        builder.set_draft_tokens(vllm.normalise(old.options)[vllm.SPECULATION][DRAFT_TOKENS])
    builder.options.update({name: old.options.get(name) for name in names - {DRAFT_TOKENS}})
    builder.fixed |= names | ({POSITIONS} if old.drafter == builder.staged.drafter else set())


def _plan(builder: LaunchBuilder, profile: Profile, found: Survey, placement: Placement, settings: Settings) -> Plan:
    if placement.rank:
        spread(builder, placement.rank)
    uuids = _gpus(builder, found)
    note_differences(builder, found)
    _check_probes(builder, settings)
    if settings.min_speedup and found.old and found.old.drafter and not builder.speculates:
        builder.findings.warnings.append("dflash_min_speedup does not apply, since speculation is being turned off.")
    check_context(builder, found.old)
    speculation.check_version(builder)
    speculation.choose_runner(builder)
    speculation.choose_dtype(builder, [gpu for gpu in found.gpus if gpu.uuid in uuids])
    speculation.check_parallelism(builder)
    speculation.check_draft_tokens(builder)
    if builder.speculates and settings.speculative_tokens not in (None, builder.draft_tokens):
        builder.findings.warnings.append(
            f"dflash_speculative_tokens is ignored, since dflash_vllm_args sets {DRAFT_TOKENS}. Take it out there."
        )
    _allow_at_once(builder, settings.concurrency or 0)
    load = Load(settings.concurrency or vllm.inherited_limit(profile.options, builder.options), found.old_at_once)
    figures, vram = _fit(builder, placement, uuids, load, settings.ignore_fit)
    speculation.choose_batch_budget(builder)
    settle_drafters_positions(builder, found.old)
    footprint = Footprint(uuids, Estimate.of(builder).least_weights * len(uuids))
    release = _release(builder, placement, profile, footprint)
    if placement.rank:
        # The followers are staged after this, and are taken to be unchanged until then.
        release = release.with_followers((found.old and found.old.launch.followers) or [])
    shown = {
        name: MASK if is_secret(name) else value for name, value in sorted(builder.options.items()) if value is not None
    }
    if figures:
        # Heads that cannot be split, or a vLLM that is too old, stop a launch as surely as memory does.
        figures = replace(figures, verdict="refused" if builder.findings.problems else figures.verdict, vllm_args=shown)
    return Plan(release, builder.findings, vram, figures, builder.staged)


def _allow_at_once(builder: LaunchBuilder, requests: int) -> None:
    ranks = builder.parallel("data")
    if (builder.amount("max-num-seqs") or speculation.USUAL_SEQUENCES) * ranks < requests:
        builder.derive("max-num-seqs", math.ceil(requests / ranks))


def _release(builder: LaunchBuilder, placement: Placement, profile: Profile, footprint: Footprint) -> Release:
    options, env = dict(sorted(builder.options.items())), dict(builder.env)
    endpoint = vllm.endpoint_of(options)
    # A command line is open to every user of the host.
    options.pop("api-key", None)
    env = vllm.keyed(env, endpoint)
    if endpoint.keys[1:] and (options.get("config") or any(key.startswith("-") for key in endpoint.keys)):
        raise DeployError(
            "Several API keys reach vLLM in its one config file, where none may begin with a dash. Choose other "
            "keys, take any `config` out of dflash_vllm_args, or set dflash_api_key to one key."
        )
    if isinstance(token := options.pop("hf-token", None), str):
        env["HF_TOKEN"] = token
    target = str(options.pop("model"))
    words = to_words(options)
    launch = placement.launch([target, *words], env, placement.home, placement.account)
    return Release(
        id=Release.id_for(placement.runner, launch),
        engine="vllm",
        runner=placement.runner,
        launch=launch,
        endpoint=endpoint,
        profile=profile,
        footprint=footprint,
        drafter=builder.staged.drafter,
    ).as_deployed(target, words)


def _profile(found: Survey, staged: Staged, settings: Settings, secret: SecretSettings) -> Profile:
    """Lay the operator's settings over the old server's. dflash_vllm_args and _env are not inherited."""
    gpus = to_uuids(settings.gpus, found.gpus) if found.gpus else []
    if found.predecessor:
        inherited = inherited_from(found.predecessor)
    else:
        options: Json = {"host": "127.0.0.1", "port": 8000, "served-model-name": staged.target_name}
        if len(gpus) > 1:
            options["tensor-parallel-size"] = len(gpus)
        inherited = Profile(options, env={}, gpus=[gpu.uuid for gpu in found.gpus if gpu.uuid and not gpu.mig])
    chosen = {
        "model": staged.target,
        "host": settings.listen,
        "port": settings.port,
        "api-key": secret.api_key or secret.vllm_env.get("VLLM_API_KEY"),
    }
    options = {**inherited.options, **{name: str(value) for name, value in chosen.items() if value}}
    # The target is now a folder, which has no revisions.
    options.pop("revision", None)
    # These settings decide options too, so a change to one must be noticed.
    asked = {f"dflash_{name}": getattr(settings, name) for name in ("concurrency", "speculative_tokens", vllm.SCHEDULE)}
    overridden = [*vllm.normalise(secret.vllm_args), *(f"{name}={value}" for name, value in asked.items() if value)]
    return Profile(options, inherited.env, gpus or inherited.gpus, sorted(overridden))


def _builder(
    profile: Profile, staged: Staged, placement: Placement, settings: Settings, secret: SecretSettings
) -> LaunchBuilder:
    overrides = vllm.normalise(secret.vllm_args)
    has_length = settings.speculative_tokens or DRAFT_TOKENS in (overrides.get(vllm.SPECULATION) or {})
    own = overrides.pop(vllm.SPECULATION, None) or {}
    if staged.drafter:
        tokens = settings.speculative_tokens or staged.speculative_tokens
        ours: Json = {"method": method_of(staged.drafter_config), "model": staged.drafter, DRAFT_TOKENS: tokens}
        if settings.num_speculative_tokens_per_batch_size:
            ours[vllm.SCHEDULE] = settings.num_speculative_tokens_per_batch_size
        overrides[vllm.SPECULATION] = {**ours, **own}
    opposites = {name[3:] if name.startswith("no-") else f"no-{name}" for name in overrides}
    inherited = {name: value for name, value in profile.options.items() if name not in opposites}
    options = {**inherited, **vllm.recent_options(staged.vllm_version), **overrides}
    if not staged.drafter:
        options.pop(vllm.PER_REQUEST_METRICS, None)
    env = launch_environment(profile, staged, placement, secret.vllm_env)
    is_set = {DRAFT_TOKENS: has_length, POSITIONS: POSITIONS in language_model(settings.drafter_config)}
    return LaunchBuilder(staged, options, env, frozenset([*overrides, *filter(is_set.get, is_set)]), Findings())


def launch_environment(profile: Profile, staged: Staged, placement: Placement, vllm_env: Json) -> dict[str, str]:
    # vLLM compiles kernels with the ninja beside it and the nvcc of CUDA_HOME.
    cuda_home = profile.env.get("CUDA_HOME")
    path = [os.path.dirname(staged.vllm_command), *([f"{cuda_home}/bin"] if cuda_home else []), _SYSTEM_PATH]
    inherited: Json = {"PATH": ":".join(path), **profile.env}
    inherited = placement.rank.environment(inherited) if placement.rank else inherited
    if placement.in_image:
        inherited = {name: value for name, value in inherited.items() if not _OF_THE_HOST.fullmatch(name)}
    env: Json = {
        "LANG": "C.UTF-8",
        "USER": placement.account.name,
        "PYTHONUNBUFFERED": "1",
        # A migration should not be the moment when a host starts to phone home.
        "VLLM_NO_USAGE_STATS": "1",
        **inherited,
        "HOME": placement.home,
        **({"CUDA_VISIBLE_DEVICES": ",".join(profile.gpus)} if profile.gpus else {}),
        **vllm_env,
    }
    env.pop("VLLM_API_KEY", None)
    return {
        name: str(int(value) if isinstance(value, bool) else value)
        for name, value in sorted(env.items())
        if value is not None
    }


def _gpus(builder: LaunchBuilder, found: Survey) -> list[str]:
    if not found.gpus:
        return []
    everything = ",".join(str(gpu.index) for gpu in found.gpus)
    visible = to_uuids((builder.env.get("CUDA_VISIBLE_DEVICES") or everything).split(","), found.gpus)
    needed = vllm.gpus_needed(builder.options)
    if needed > len(visible):
        builder.findings.problems.append(
            f"vLLM's parallel sizes need {needed} GPUs, and it would have {len(visible)}. "
            "List more in dflash_gpus, or set tensor-parallel-size in dflash_vllm_args."
        )
    return visible[:needed]


def _fit(
    builder: LaunchBuilder, placement: Placement, uuids: list[str], load: Load, is_advice: bool
) -> tuple[Fit | None, list[str]]:
    if not uuids:
        return None, ["not checked, because dflash_device is cpu"]
    skipped = "The VRAM checks are skipped: nvidia-smi gives no figure for these GPUs."
    if not all(uuid in placement.cards for uuid in uuids):
        return None, [f"about {gib(Estimate.of(builder).likely.total)} GiB. {skipped}"]
    cards = [placement.cards[uuid] for uuid in uuids]
    figures, words = fit(builder, cards, load, is_advice)
    return figures, [f"{skipped} The estimate is held to the memory of the host."] * cards[0].is_unified + words


def _check_probes(builder: LaunchBuilder, settings: Settings) -> None:
    if 0 < builder.context <= settings.probe_max_tokens:
        builder.findings.problems.append(
            f"Probe answers of {settings.probe_max_tokens} tokens cannot fit a context of {builder.context}. "
            "Lower dflash_probe_max_tokens."
        )
    most = len(settings.probe_prompts) * settings.probe_max_tokens
    if builder.speculates and most < LEAST_TOKENS and settings.min_acceptance > 1:
        builder.findings.problems.append(
            f"The acceptance length could not be measured: that takes {LEAST_TOKENS} tokens, and the probes would "
            f"generate at most {most}. Raise dflash_probe_max_tokens, or add to dflash_probe_prompts."
        )
