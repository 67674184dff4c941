"""A context that is longer than the target's config says, as with YaRN."""

from __future__ import annotations

from .._releases.release import Release
from .draft import Draft

_ALLOW_LONGER = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"


def check_context(draft: Draft, old: Release | None) -> None:
    """vLLM refuses such a context unless it is told not to, even where YaRN stretches the model that far."""
    config = draft.target.config
    stated = max(draft.target.context, config.get("model_max_length") or 0)
    if not 0 < stated < draft.context or _ALLOW_LONGER in draft.env:
        return
    scaling = [config.get("rope_scaling"), config.get("rope_parameters"), draft.options.get("hf-overrides")]
    overrides = [name for name in draft.options if name.startswith("hf-overrides.")]
    may_stretch = bool(overrides or scaling[-1]) or any(
        isinstance(each, dict) and each.get("factor") for each in scaling
    )
    same_target = old is not None and old.profile.options.get("model") in (
        draft.staged.target,
        draft.staged.target_name,
    )
    said = f"The context of {draft.context} tokens is beyond the {stated} in the target's config"
    if may_stretch or (same_target and "max-model-len" not in draft.fixed):
        draft.env[_ALLOW_LONGER] = "1"
        draft.findings.warnings.append(f"{said}, so {_ALLOW_LONGER} is set. Try a prompt of that length yourself.")
    else:
        draft.findings.problems.append(
            f"{said}, and vLLM would not start. Lower max-model-len in dflash_vllm_args, or set "
            f"{_ALLOW_LONGER}: 1 in dflash_vllm_env."
        )
