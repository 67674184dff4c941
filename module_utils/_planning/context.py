"""A context that is longer than the target's config says, as with YaRN."""

from __future__ import annotations

from .._records.release import Release
from .builder import LaunchBuilder

_ALLOW_LONGER = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def check_context(builder: LaunchBuilder, old: Release | None) -> None:
    """vLLM refuses such a context unless it is told not to, even where YaRN stretches the model that far."""
    config = builder.target.config
    stated = max(builder.target.context, config.get("model_max_length") or 0)
    if not 0 < stated < builder.context or _ALLOW_LONGER in builder.env:
        return
    scaling = [config.get("rope_scaling"), config.get("rope_parameters"), builder.options.get("hf-overrides")]
    overrides = [name for name in builder.options if name.startswith("hf-overrides.")]
    may_stretch = bool(overrides or scaling[-1]) or any(
        isinstance(each, dict) and each.get("factor") for each in scaling
    )
    target_names = (builder.staged.target, builder.staged.target_name)
    same_target = old is not None and old.profile.options.get("model") in target_names
    said = f"The context of {builder.context} tokens is beyond the {stated} in the target's config"
    if may_stretch or (same_target and "max-model-len" not in builder.fixed):
        builder.env[_ALLOW_LONGER] = "1"
        builder.findings.warnings.append(f"{said}, so {_ALLOW_LONGER} is set. Try a prompt of that length yourself.")
    else:
        builder.findings.problems.append(
            f"{said}, and vLLM would not start. Lower max-model-len in dflash_vllm_args, or set "
            f"{_ALLOW_LONGER}: 1 in dflash_vllm_env."
        )
