"""A context that is longer than the target's config says, as with YaRN, or than the drafter's does."""

from __future__ import annotations

import os
from dataclasses import replace

from .._core.files import Json, short_digest
from .._engines import vllm
from .._records.release import Release
from .builder import LaunchBuilder
from .shape import Shape

POSITIONS = "max_position_embeddings"
_ALLOW_LONGER = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"
_RAISES_POSITIONS = (0, 33)
# With these, max_position_embeddings only sizes a table, so it can be raised.
_RAISABLE_ROPES = ("default", "linear", "llama3", "ntk", "proportional")


def check_context(builder: LaunchBuilder, old: Release | None) -> None:
    """vLLM refuses such a context unless it is told not to, even where YaRN stretches the model that far."""
    asked, target = builder.options.get("max-model-len"), Shape.of(builder.staged.target_config)
    if asked is not None and not builder.context and str(asked).lower() not in ("auto", "-1"):
        builder.findings.problems.append(
            f"max-model-len must be a number of tokens or auto, not {asked!r}. Fix dflash_vllm_args."
        )
    config = target.config
    stated = max(target.context, config.get("model_max_length") or 0)
    if asked is None or not 0 < stated < builder.context or _ALLOW_LONGER in builder.env:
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


def settle_drafters_positions(builder: LaunchBuilder, old: Release | None) -> None:
    """The drafter is given the target's positions, and looks them up in a table of its own."""
    rope, context = builder.drafter.rope, builder.context or builder.target.default_context
    kind, positions = rope["rope_type"], builder.drafter.context
    factor, original = rope.get("factor"), rope.get("original_max_position_embeddings")
    if "yarn" in kind and isinstance(factor, (int, float)) and isinstance(original, int):
        positions = int(factor * original)
    is_old, is_raisable = builder.is_older_than(_RAISES_POSITIONS), kind in _RAISABLE_ROPES
    staged = builder.staged
    if not staged.drafter or not 0 < positions < context or (is_raisable and not is_old):
        return
    said = f"The drafter's positions end at {positions}, and the context is {context} tokens"
    if not is_old:
        builder.findings.warnings.append(
            f"{said}. vLLM cannot raise them with {kind} rope, so it will shorten the context, and refuse longer "
            "requests. To keep the context, stretch rope_scaling in dflash_drafter_config."
        )
        return
    speculation = builder.options[vllm.SPECULATION]
    if is_raisable and POSITIONS not in builder.fixed and speculation["model"] == staged.drafter:
        # Another release may be using the staged folder, so its config must stay as it is.
        folder = os.path.join(os.path.dirname(staged.drafter), short_digest([staged.drafter, context]))
        builder.staged = replace(staged, drafter=folder, drafter_config=_raised(staged.drafter_config, context))
        builder.options[vllm.SPECULATION] = {**speculation, "model": folder}
        builder.findings.warnings.append(
            f"{said}, so vLLM {staged.vllm_version} gets a copy of its config with {POSITIONS}: {context}. "
            "Fewer of its tokens may be accepted beyond the length that it was made for."
        )
        return
    fix = (
        f"Set {POSITIONS}: {context} in dflash_drafter_config, or use vLLM 0.33 or newer."
        if is_raisable
        else f"Set max-model-len: {positions} in dflash_vllm_args."
    )
    # What is deployed already must stay deployable.
    runs_so = (
        old is not None
        and (old.drafter, old.launch.program) == (staged.drafter, staged.vllm_command)
        and str(old.options.get("max-model-len")) == str(builder.options.get("max-model-len"))
    )
    (builder.findings.warnings if runs_so else builder.findings.problems).append(
        f"{said}. The first longer request would kill vLLM {staged.vllm_version}. {fix}"
    )


def _raised(config: Json, positions: int) -> Json:
    """A vendor's config may have them in a nested part."""
    return {
        name: positions if name == POSITIONS else _raised(value, positions) if isinstance(value, dict) else value
        for name, value in config.items()
    }
