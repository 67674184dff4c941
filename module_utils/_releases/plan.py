"""Working out the new release from the old server, the staged files and the settings. No I/O here."""

from __future__ import annotations

import os
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .._core.settings import SecretSettings, Settings
from .._engines import vllm
from .._engines.options import to_words
from .._host.accounts import Account
from .._host.gpus import to_uuids
from .release import Footprint, Launch, Profile, Release
from .survey import Survey

_SYSTEM_PATH = "/usr/local/cuda/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# With one of these, much less than the files' size may end up on the GPU.
_SHRINKS_WEIGHTS = ("quantization", "cpu-offload-gb", "language-model-only")


@dataclass(frozen=True)
class Staged:
    """What the earlier steps have put on the host."""

    target: str
    target_name: str
    drafter: str
    speculative_tokens: int
    weights_mib: int
    vllm_command: str
    vllm_version: str | None


@dataclass(frozen=True)
class Placement:
    """Under what, as whom and where the server runs."""

    runner: str
    account: Account
    home: str


def plan_release(
    found: Survey, staged: Staged, placement: Placement, settings: Settings, secret: SecretSettings
) -> Release:
    profile = _profile(found, staged, settings, secret)
    options = _options(profile, staged, secret.vllm_args)
    endpoint = vllm.endpoint_of(options)
    _check_probes_fit(options, settings)
    env = _environment(profile, staged, placement, secret.vllm_env)
    # A command line is open to every user of the host.
    if isinstance(keys := options.pop("api-key", None), list) and len(keys) > 1:
        raise DeployError("vLLM takes several API keys only on its command line. Set dflash_api_key to one.")
    if endpoint.api_key:
        env["VLLM_API_KEY"] = endpoint.api_key
    if token := options.pop("hf-token", None):
        env.update({"HF_TOKEN": token} if isinstance(token, str) else {})
    argv = [staged.vllm_command, "serve", str(options.pop("model")), *to_words(options)]
    launch = Launch(staged.vllm_command, argv, env, placement.home, placement.account)
    return Release(
        id=Release.id_for(placement.runner, launch),
        engine="vllm",
        runner=placement.runner,
        launch=launch,
        endpoint=endpoint,
        profile=profile,
        footprint=_footprint(found, options, env, staged.weights_mib),
        drafter=staged.drafter,
    )


def _profile(found: Survey, staged: Staged, settings: Settings, secret: SecretSettings) -> Profile:
    """Lay the operator's settings over the old server's. dflash_vllm_args and _env are not inherited."""
    gpus = to_uuids(settings.gpus, found.gpus) if found.gpus else []
    if found.old:
        inherited = found.old.profile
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
    if secret.api_key == "":
        options.pop("api-key", None)
    # The target is now a folder, which has no revisions.
    options.pop("revision", None)
    return Profile(options, inherited.env, gpus or inherited.gpus)


def _options(profile: Profile, staged: Staged, vllm_args: Json) -> Json:
    overrides = vllm.normalise(vllm_args)
    speculation = {
        "method": "dflash",
        "model": staged.drafter,
        "num_speculative_tokens": staged.speculative_tokens,
        **(overrides.pop("speculative-config", None) or {}),
    }
    options = {**profile.options, **vllm.recent_options(staged.vllm_version), "speculative-config": speculation}
    return dict(sorted({**options, **overrides}.items()))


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


def _footprint(found: Survey, options: Json, env: dict[str, str], weights_mib: int) -> Footprint:
    if not found.gpus:
        return Footprint([])
    everything = ",".join(str(gpu.index) for gpu in found.gpus)
    visible = to_uuids((env.get("CUDA_VISIBLE_DEVICES") or everything).split(","), found.gpus)
    needed = vllm.gpus_needed(options)
    if needed > len(visible):
        raise DeployError(
            f"vLLM's parallel sizes need {needed} GPUs, and it would have {len(visible)}. "
            "List more in dflash_gpus, or set tensor-parallel-size in dflash_vllm_args."
        )
    # Even plain weights can halve: vLLM loads a float32 checkpoint in 16 bits.
    share = 0 if any(options.get(name) for name in _SHRINKS_WEIGHTS) else 0.5
    return Footprint(visible[:needed], least_mib=int(weights_mib * share))


def _check_probes_fit(options: Json, settings: Settings) -> None:
    context = str(options.get("max-model-len"))
    if context.isdigit() and int(context) <= settings.probe_max_tokens:
        raise DeployError(
            f"Probe answers of {settings.probe_max_tokens} tokens cannot fit a context of {context}. "
            "Lower dflash_probe_max_tokens."
        )
