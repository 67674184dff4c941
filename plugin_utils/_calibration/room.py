"""Choosing where to work, from the memory that a live server can spare."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from .job import Job, Refusal
from .recording import TOKENS_AT_ONCE
from .target import Target

# PyTorch itself, and the pieces of a vocabulary's table.
_OVERHEAD = 1 << 30
# How many copies of a batch's hidden states a layer holds at once, with its feed-forward part.
# A linear-attention layer of Qwen3.6-27B was measured at 29.5.
_ACTIVATIONS = 32


@dataclass(frozen=True)
class Room:
    device: str
    holds_whole_target: bool


def choose_room(job: Job, target: Target, drafter_values: int, lengths: Sequence[int]) -> Room:
    """Call before anything touches CUDA: even an idle context takes memory."""
    width, layers, padded = 4 * target.config.hidden_size, target.layer_bytes(), len(lengths) * max(lengths)
    per_token = _ACTIVATIONS * width + _attention_bytes(target) * max(lengths)
    running = per_token * min(padded, max(TOKENS_AT_ONCE, *lengths))
    if job.replies is None:
        # All the prompts at once, and a key and a value for every token in every layer.
        running = (per_token + _cached_bytes(target)) * padded
    taps = len(job.config["dflash_config"]["target_layer_ids"])
    searching = 4 * drafter_values + (2 * taps + 1) * width * sum(lengths)
    # A layer is held twice for a moment, as stored and in float32.
    least = _OVERHEAD + max(2 * max(layers) + running, searching)
    whole = max(least, _OVERHEAD + sum(layers) + running)

    if job.spare_gpu_bytes >= least and job.spare_bytes >= 2 * _OVERHEAD and torch.cuda.is_available():
        # The need is an estimate, and PyTorch keeps what it has freed. Neither may cost the server its memory.
        torch.cuda.set_per_process_memory_fraction(
            job.spare_gpu_bytes / torch.cuda.get_device_properties(0).total_memory
        )
        return Room("cuda", job.replies is None and whole <= job.spare_gpu_bytes)
    if least > job.spare_bytes:
        raise Refusal(
            f"Calibration needs {least / 2**30:.1f} GiB of memory, and this machine can spare "
            f"{job.spare_bytes / 2**30:.1f}. Use fewer or shorter prompts, or run `dflash-deploy calibrate` elsewhere."
        )
    # With a server's answers each layer is used once, and holding it gains nothing.
    return Room("cpu", job.replies is None and whole <= job.spare_bytes)


def _attention_bytes(target: Target) -> int:
    """For each pair of tokens: a mask, or with no fused kernel, three copies of every head's score."""
    is_fused = target.model.config._attn_implementation != "eager"
    return 4 if is_fused else 3 * 4 * int(target.config.num_attention_heads)


def _cached_bytes(target: Target) -> int:
    config = target.config
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return int(2 * 4 * len(target.layers) * heads * size)
