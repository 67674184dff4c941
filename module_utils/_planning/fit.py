"""Whether a launch fits its GPUs, how much of them it may take, and what would fit if it does not."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from .._core.errors import DeployError
from .._gpus.nvidia import Gpu
from .builder import LaunchBuilder
from .need import Estimate
from .speculation import USUAL_SEQUENCES

UTILIZATION = "gpu-memory-utilization"
# The rest of a card is for what vLLM's profiling misses, such as a first long prompt.
_USUAL_SHARE = 0.92
_LARGEST_SHARE = 0.97
# vLLM compares its share with what is free once it has a CUDA context.
_CUDA_CONTEXT_MIB = 768
# A block holds one group of layers, and Qwen3.5 and later have at least three groups of linear ones.
_BLOCKS_PER_STATE = 3
_STARTS_WITH_LESS_FREE = (0, 35)


@dataclass(frozen=True)
class GpuMemory:
    """One card as it will be after the stop."""

    gpu: Gpu
    total: int
    others: int

    @property
    def free(self) -> int:
        return self.total - self.others

    def share(self, most: float) -> float:
        return max(math.floor(100 * min(most, (self.free - _CUDA_CONTEXT_MIB) / self.total) + 1e-9) / 100, 0.01)


def memory_after_stop(
    gpus: Sequence[Gpu], old_pids: Collection[int], old_gpus: Collection[str]
) -> dict[str, GpuMemory]:
    """Where memory cannot be traced to processes, all that is used on the old server's cards counts as its own."""
    traceable = any(user.pid in old_pids and user.used_mib for gpu in gpus for user in gpu.processes)
    cards = {}
    for gpu in gpus:
        if gpu.uuid and gpu.total_mib and gpu.used_mib is not None:
            freed = sum(user.used_mib or 0 for user in gpu.processes if user.pid in old_pids)
            if old_pids and not traceable and gpu.uuid in old_gpus:
                freed = gpu.used_mib
            cards[gpu.uuid] = GpuMemory(gpu, gpu.total_mib - gpu.reserved_mib, max(gpu.used_mib - freed, 0))
    return cards


def gib(mib: float) -> str:
    return f"{mib / 1024:.1f}"


def fit(builder: LaunchBuilder, cards: Sequence[GpuMemory]) -> list[str]:
    """Settle vLLM's share of the cards, and return the sum in words."""
    estimate = Estimate.of(builder)
    need = estimate.likely
    share = _choose_share(builder, cards, need.total)
    tightest = min(cards, key=lambda card: min(card.free, share * card.total))
    limited = UTILIZATION in builder.fixed and not builder.amount("kv-cache-memory-bytes")
    allowed = int(min(tightest.free, share * tightest.total))
    figures = f"about {gib(need.total)} GiB on GPU {tightest.gpu.index}, which will have {gib(tightest.free)} GiB free"
    figures += f", of which {UTILIZATION} allows {gib(allowed)}" if limited else ""
    if estimate.least.total > (allowed if limited else tightest.free):
        builder.findings.problems.append(
            f"It does not fit: it needs {figures}. {_remedies(estimate, tightest, allowed)}"
        )
    elif need.total > min(allowed, _USUAL_SHARE * tightest.total):
        verdict = "It will probably not fit" if need.total - need.overhead > allowed else "The fit is close"
        builder.findings.warnings.append(f"{verdict}: it needs {figures}. {_remedies(estimate, tightest, allowed)}")
    _check_share_is_free(builder, cards, share)
    _limit_sequences(builder, allowed - need.weights - need.overhead)
    cache = f"KV cache for {estimate.context} tokens" if estimate.context else "KV cache"
    return [
        f"target {gib(need.target)} + drafter {gib(need.drafter)} + {cache} {gib(need.cache)} "
        f"+ overhead {gib(need.overhead)} = {gib(need.total)} GiB on each GPU",
        *(
            f"GPU {card.gpu.index}, {card.gpu.name}: {gib(card.total)} - {gib(card.others)} held by others "
            f"= {gib(card.free)} GiB free after the stop"
            for card in cards
        ),
    ]


def warn_of_unified_memory(builder: LaunchBuilder, system_mib: int) -> list[str]:
    need = Estimate.of(builder).likely.total
    if need > _USUAL_SHARE * system_mib:
        builder.findings.warnings.append(
            f"It needs about {gib(need)} GiB, and a GPU with unified memory shares this host's {gib(system_mib)}."
        )
    return [f"about {gib(need)} GiB. The VRAM checks are skipped: nvidia-smi gives no figure for these GPUs."]


def _choose_share(builder: LaunchBuilder, cards: Sequence[GpuMemory], needed: int) -> float:
    given = builder.options.get(UTILIZATION)
    try:
        share = _USUAL_SHARE if given is None else float(given)
    except (TypeError, ValueError):
        share = math.nan
    if not 0 < share <= 1:
        raise DeployError(f"{UTILIZATION} must be above 0 and at most 1, not {given!r}. Fix dflash_vllm_args.")
    if UTILIZATION in builder.fixed:
        return share
    # An adopted vLLM's own share is kept, unless the drafter no longer fits in it.
    wanted = max(share, min(max(math.ceil(100 * needed / card.total) / 100 for card in cards), _LARGEST_SHARE))
    share = min(card.share(wanted) for card in cards)
    builder.derive(UTILIZATION, share)
    return share


def _check_share_is_free(builder: LaunchBuilder, cards: Sequence[GpuMemory], share: float) -> None:
    crowded = next((card for card in cards if share * card.total > card.free), None)
    if crowded and builder.options.get(UTILIZATION) and UTILIZATION in builder.fixed:
        refuses = builder.is_older_than(_STARTS_WITH_LESS_FREE)
        (builder.findings.problems if refuses else builder.findings.warnings).append(
            f"{UTILIZATION} is {share:g}, but other processes hold {gib(crowded.others)} GiB of GPU "
            f"{crowded.gpu.index}. Take it out of dflash_vllm_args, or lower it to {crowded.share(share):g}."
        )


def _limit_sequences(builder: LaunchBuilder, cache_mib: int) -> None:
    """vLLM does not start a hybrid model whose cache has less than one block for each running request."""
    state = builder.target.state_bytes(builder.parallel("tensor"))
    if state == 0:
        return
    sequences = max((cache_mib << 20) // state, 1)
    if builder.options.get("max-num-seqs") is None:
        builder.derive("max-num-seqs", min(sequences, USUAL_SEQUENCES))
    elif cache_mib > 0 and builder.amount("max-num-seqs") > _BLOCKS_PER_STATE * sequences:
        builder.findings.warnings.append(
            f"The cache may be too small for vLLM to start with {builder.amount('max-num-seqs')} running requests. "
            f"Set max-num-seqs: {sequences} in dflash_vllm_args."
        )


def _remedies(estimate: Estimate, card: GpuMemory, allowed: int) -> str:
    builder, comfortable = estimate.builder, int(min(allowed, _USUAL_SHARE * card.total))
    ways = []
    if context := estimate.longest_context_within(comfortable):
        ways.append(f"max-model-len: {context} in dflash_vllm_args")
    if replace(estimate, cache_bytes=1).likely.total <= comfortable:
        ways.append("kv-cache-dtype: fp8 in dflash_vllm_args")
    sizes = (size for size in (2, 4, 8) if builder.target.splits_over(size) and builder.drafter.splits_over(size))
    if size := next((each for each in sizes if replace(estimate, tensor_parallel=each).likely.total <= comfortable), 0):
        ways.append(f"{size} such GPUs (dflash_gpus, and tensor-parallel-size in dflash_vllm_args)")
    if card.others > _CUDA_CONTEXT_MIB and estimate.likely.total <= _USUAL_SHARE * card.total:
        ways.append(f"the {gib(card.others)} GiB that other processes hold")
    if UTILIZATION in builder.fixed and estimate.likely.total <= card.share(_USUAL_SHARE) * card.total:
        ways.append(f"a higher {UTILIZATION}")
    if not context and not builder.target.is_quantised:
        ways.append("perhaps a quantised target")
    return f"It would fit with {'; or '.join(ways or ['larger GPUs'])}."
