"""Deriving and checking the options that DFlash depends on."""

import re
from collections.abc import Sequence

from .._engines import vllm
from .._gpus.nvidia import Gpu
from .builder import LaunchBuilder
from .memory import GpuMemory

_WITHOUT_BFLOAT16 = ("Kepler", "Maxwell", "Pascal", "Volta", "Turing")
_TAPS_MENDED = (0, 22)
_ONE_RUNNER = (0, 35)
_TOLERATES_SMALL_BUDGET = (0, 27)
# vLLM's defaults depend on the card. These are its smallest, and the budget below which it warns.
USUAL_SEQUENCES = 256
_SMALLEST_BUDGET = 2048
_AMPLE_BUDGET = 8192
_BUDGET = "max-num-batched-tokens"


def check_version(builder: LaunchBuilder) -> None:
    names_gpus = not re.fullmatch(r"[\d, ]*", builder.env.get("CUDA_VISIBLE_DEVICES", ""))
    needs = [
        (builder.drafter.config.get("dflash_config", {}).get("sample_from_anchor"), (0, 33), "sample_from_anchor"),
        (builder.drafter.is_dflash2, (0, 28), "a DFlash2 drafter"),
        (builder.drafter.mixes_windows, (0, 26), "a drafter that mixes sliding and full attention"),
        (builder.drafter.window, (0, 25), "a drafter with a sliding window"),
        (names_gpus, (0, 24), "choosing GPUs by UUID"),
        (builder.speculates, (0, 20), "DFlash"),
    ]
    release, what = next(((release, what) for applies, release, what in needs if applies), ((0, 0), ""))
    version = builder.staged.vllm_version
    if builder.is_older_than(release):
        builder.findings.problems.append(
            f"vLLM {version} is too old: {what} needs {release[0]}.{release[1]} or newer. "
            "Set dflash_vllm_version, or point dflash_vllm_command or dflash_vllm_image at a newer one."
        )
    elif builder.speculates and builder.is_older_than(_TAPS_MENDED):
        builder.findings.warnings.append(f"vLLM {version} may read the target's layers off by one, and fail the gate.")


def choose_runner(builder: LaunchBuilder) -> None:
    name = "VLLM_USE_V2_MODEL_RUNNER"
    has_two = builder.is_older_than(_ONE_RUNNER)
    needs_second = builder.drafter.is_dflash2 or builder.drafter.mixes_windows
    if has_two and needs_second:
        builder.env.setdefault(name, "1")
    if builder.env.get(name, "1") != "1" and (needs_second or (builder.staged.vllm_version and not has_two)):
        builder.findings.problems.append(f"This launch needs vLLM's V2 model runner. Set {name}: 1 in dflash_vllm_env.")


def choose_dtype(builder: LaunchBuilder, gpus: Sequence[Gpu]) -> None:
    """The drafter runs in the target's dtype, and in float16 it may have nothing accepted, with no error."""
    old_card = next((gpu for gpu in gpus if gpu.architecture in _WITHOUT_BFLOAT16), None)
    if old_card and str(builder.options.get("dtype")) == "bfloat16":
        builder.findings.problems.append(f"The {old_card.name} has no bfloat16. Set another dtype in dflash_vllm_args.")
    elif not builder.speculates:
        return
    elif builder.dtype == "float16" and not old_card and "dtype" not in builder.fixed:
        builder.derive("dtype", "bfloat16")
        builder.findings.warnings.append("The target would run in float16, which is bad for drafts. It gets bfloat16.")
    elif builder.dtype == "float16" or (old_card and builder.dtype != "float32"):
        fix = f"The {old_card.name} has no bfloat16" if old_card else "Set dtype: bfloat16 in dflash_vllm_args"
        if builder.drafter.is_dflash2:
            builder.findings.problems.append(f"In float16 a DFlash2 drafter has none of its tokens accepted. {fix}.")
        else:
            builder.findings.warnings.append(f"In float16 a drafter may have few of its tokens accepted. {fix}.")


def check_parallelism(builder: LaunchBuilder) -> None:
    size = builder.parallel("tensor")
    for name, model in (("target", builder.target), ("drafter", builder.drafter)):
        if not model.splits_over(size):
            possible = [each for each in range(1, 9) if builder.splits_over(each)]
            builder.findings.problems.append(
                f"The {name}'s {model.heads} attention heads and {model.kv_heads} KV heads cannot be split over "
                f"{size} GPUs. Set tensor-parallel-size in dflash_vllm_args to one of {possible}."
            )
    is_qwen35 = str(builder.target.config.get("model_type")).startswith("qwen3_5")
    if builder.speculates and is_qwen35 and builder.parallel("pipeline") > 1:
        builder.findings.problems.append(
            "vLLM cannot run DFlash on this model with pipeline parallelism. "
            "In dflash_vllm_args, set pipeline-parallel-size: 1 and raise tensor-parallel-size."
        )


def check_draft_tokens(builder: LaunchBuilder) -> None:
    trained = builder.staged.speculative_tokens
    has_schedule = builder.options.get(vllm.SPECULATION, {}).get(vllm.SCHEDULE)
    if has_schedule and (reason := vllm.why_no_schedule(builder.staged.vllm_version, builder.options)):
        builder.findings.warnings.append(f"{vllm.SCHEDULE} may not work: {reason}.")
    if builder.speculates and builder.draft_tokens < 1:
        builder.findings.problems.append(
            "num_speculative_tokens must be at least 1. Fix dflash_vllm_args, or set dflash_speculation: false."
        )
    elif builder.draft_tokens > trained:
        builder.findings.warnings.append(
            f"num_speculative_tokens is {builder.draft_tokens}, and the drafter's block holds only {trained}."
        )


def default_budget(card: GpuMemory) -> int:
    """vLLM's own max-num-batched-tokens grows with the card, but not for these two."""
    if re.search(r"A100|GB10", card.gpu.name or "") or card.total < 70 << 10:
        return _SMALLEST_BUDGET
    return 16384 if card.total >= 160 << 10 else _AMPLE_BUDGET


def batch_budget(builder: LaunchBuilder, sequences: int, draft_tokens: int) -> int:
    """Each running request takes a slot for every draft token, and one more. 0 leaves the budget to vLLM."""
    given, needed = builder.amount(_BUDGET), (draft_tokens + 1) * sequences
    is_enough = _BUDGET in builder.fixed or (given or _SMALLEST_BUDGET) > needed
    return given if is_enough else max(_AMPLE_BUDGET, needed + _SMALLEST_BUDGET)


def choose_batch_budget(builder: LaunchBuilder) -> None:
    if "max-num-seqs" not in builder.options:
        builder.derive("max-num-seqs", USUAL_SEQUENCES)
    name, tokens = _BUDGET, builder.draft_tokens
    sequences = builder.amount("max-num-seqs") or USUAL_SEQUENCES
    needed = (tokens + 1) * sequences
    if (chosen := batch_budget(builder, sequences, tokens)) != builder.amount(name):
        builder.derive(name, chosen)
    budget = builder.amount(name)
    if not 0 < budget < needed:
        return
    said = f"{name} is {budget}, and {sequences} requests with {tokens} draft tokens each need {needed}."
    fatal = budget <= tokens + 1 or (builder.is_older_than(_TOLERATES_SMALL_BUDGET) and budget <= tokens * sequences)
    (builder.findings.problems if fatal else builder.findings.warnings).append(
        f"{said} In dflash_vllm_args, raise it or lower max-num-seqs."
    )
