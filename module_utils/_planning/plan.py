"""Working out the new release from the old server, the staged files and the settings. No I/O here."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from .._core.arguments import Staged
from .._core.errors import DeployError
from .._core.files import Json
from .._core.findings import Findings
from .._core.settings import SecretSettings, Settings
from .._drafter.vendors import method_of
from .._engines import vllm
from .._engines.options import to_words
from .._gpus.nvidia import to_uuids
from .._host.accounts import Account
from .._records.release import Footprint, Launch, Profile, Release
from .._records.state import LEAST_TOKENS
from .._records.survey import Survey
from . import speculation
from .builder import LaunchBuilder
from .context import check_context, check_drafters_positions
from .differences import inherited_from, note_differences
from .fit import UTILIZATION, GpuMemory, fit, warn_of_unified_memory
from .need import Estimate

_SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# These follow the memory that other processes hold just now.
_VOLATILE = (UTILIZATION, "max-num-seqs", "max-num-batched-tokens")


@dataclass(frozen=True)
class Placement:
    """Under what, as whom and where the server runs."""

    runner: str
    account: Account
    home: str
    # The runtime's own way to run `vllm serve` with these arguments, variables, folder and user.
    launch: Callable[[list[str], dict[str, str], str, Account], Launch]
    cards: Mapping[str, GpuMemory] = field(default_factory=dict)
    system_mib: int = 0


@dataclass(frozen=True)
class Plan:
    release: Release
    findings: Findings
    vram: list[str]


def plan_release(
    found: Survey, staged: Staged, placement: Placement, settings: Settings, secret: SecretSettings
) -> Plan:
    profile = _profile(found, staged, settings, secret)
    builder = _builder(profile, staged, placement, secret)
    uuids = _gpus(builder, found)
    note_differences(builder, found)
    _check_probes(builder, settings)
    check_context(builder, found.old)
    speculation.check_version(builder)
    speculation.choose_runner(builder)
    speculation.choose_dtype(builder, [gpu for gpu in found.gpus if gpu.uuid in uuids])
    speculation.check_parallelism(builder)
    speculation.check_draft_tokens(builder)
    vram = _fit(builder, placement, uuids)
    speculation.choose_batch_budget(builder)
    check_drafters_positions(builder, found.old)
    footprint = Footprint(uuids, Estimate.of(builder).least.weights * len(uuids))
    release = _release(builder, builder.options, placement, profile, footprint)
    if found.old and not found.old.adopted:
        # A neighbour's memory comes and goes, and that is no reason for a restart.
        chosen = {*builder.fixed, *found.old.profile.overridden}
        kept = {name: found.old.options.get(name) for name in _VOLATILE if name not in chosen}
        if _release(builder, {**builder.options, **kept}, placement, profile, footprint).id == found.old.id:
            release = found.old
    return Plan(release, builder.findings, vram)


def _release(
    builder: LaunchBuilder, options: Json, placement: Placement, profile: Profile, footprint: Footprint
) -> Release:
    options, env = dict(sorted(options.items())), dict(builder.env)
    endpoint = vllm.endpoint_of(options)
    # A command line is open to every user of the host.
    if isinstance(keys := options.pop("api-key", None), list) and len(keys) > 1:
        raise DeployError("vLLM takes several API keys only on its command line. Set dflash_api_key to one.")
    if endpoint.api_key:
        env["VLLM_API_KEY"] = endpoint.api_key
    if isinstance(token := options.pop("hf-token", None), str):
        env["HF_TOKEN"] = token
    target = str(options.pop("model"))
    launch = placement.launch([target, *to_words(options)], env, placement.home, placement.account)
    return Release(
        id=Release.id_for(placement.runner, launch),
        engine="vllm",
        runner=placement.runner,
        launch=launch,
        endpoint=endpoint,
        profile=profile,
        footprint=footprint,
        drafter=builder.staged.drafter,
    ).as_deployed(target, to_words(options))


def _profile(found: Survey, staged: Staged, settings: Settings, secret: SecretSettings) -> Profile:
    """Lay the operator's settings over the old server's. dflash_vllm_args and _env are not inherited."""
    gpus = to_uuids(settings.gpus, found.gpus) if found.gpus else []
    if found.old:
        inherited = inherited_from(found.old)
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
    return Profile(options, inherited.env, gpus or inherited.gpus, sorted(vllm.normalise(secret.vllm_args)))


def _builder(profile: Profile, staged: Staged, placement: Placement, secret: SecretSettings) -> LaunchBuilder:
    overrides = vllm.normalise(secret.vllm_args)
    overrides["speculative-config"] = {
        "method": method_of(staged.drafter_config),
        "model": staged.drafter,
        "num_speculative_tokens": staged.speculative_tokens,
        **(overrides.get("speculative-config") or {}),
    }
    opposites = {name[3:] if name.startswith("no-") else f"no-{name}" for name in overrides}
    inherited = {name: value for name, value in profile.options.items() if name not in opposites}
    options = {**inherited, **vllm.recent_options(staged.vllm_version), **overrides}
    env = _environment(profile, staged, placement, secret.vllm_env)
    return LaunchBuilder(staged, options, env, frozenset(overrides), Findings())


def _environment(profile: Profile, staged: Staged, placement: Placement, vllm_env: Json) -> dict[str, str]:
    # vLLM compiles kernels with the ninja beside it and the nvcc of CUDA_HOME.
    cuda_home = profile.env.get("CUDA_HOME")
    path = [os.path.dirname(staged.vllm_command), *([f"{cuda_home}/bin"] if cuda_home else []), _SYSTEM_PATH]
    env: Json = {
        "PATH": ":".join(path),
        "LANG": "C.UTF-8",
        "USER": placement.account.name,
        "PYTHONUNBUFFERED": "1",
        # A migration should not be the moment when a host starts to phone home.
        "VLLM_NO_USAGE_STATS": "1",
        **profile.env,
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


def _fit(builder: LaunchBuilder, placement: Placement, uuids: list[str]) -> list[str]:
    if not uuids:
        return ["not checked, because dflash_device is cpu"]
    if any(uuid not in placement.cards for uuid in uuids):
        return warn_of_unified_memory(builder, placement.system_mib)
    return fit(builder, [placement.cards[uuid] for uuid in uuids])


def _check_probes(builder: LaunchBuilder, settings: Settings) -> None:
    if 0 < builder.context <= settings.probe_max_tokens:
        builder.findings.problems.append(
            f"Probe answers of {settings.probe_max_tokens} tokens cannot fit a context of {builder.context}. "
            "Lower dflash_probe_max_tokens."
        )
    most = len(settings.probe_prompts) * settings.probe_max_tokens
    if most < LEAST_TOKENS and settings.min_acceptance > 1:
        builder.findings.problems.append(
            f"The acceptance length could not be measured: that takes {LEAST_TOKENS} tokens, and the probes would "
            f"generate at most {most}. Raise dflash_probe_max_tokens, or add to dflash_probe_prompts."
        )
