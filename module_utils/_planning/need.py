"""The memory that a launch needs on each of its GPUs, in MiB. No I/O here."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, replace

from .builder import LaunchBuilder

# An allowance for the CUDA context, activations and CUDA graphs, and the part of it that no server goes without.
_OVERHEAD = 3072
_LEAST_OVERHEAD = 300
# The files may hold parts that are never loaded, such as a prediction head or a vision tower.
_SURELY_LOADED = 0.9
# These need quantised files. ModelOpt may say so in a file of its own, and not in config.json.
_ONLY_FROM_FILES = re.compile(r"modelopt|(auto_)?(awq|gptq)|compressed-tensors|moe_wna16")
_DTYPE_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}


@dataclass(frozen=True)
class Need:
    target: int
    drafter: int
    cache: int
    overhead: int

    @property
    def weights(self) -> int:
        return self.target + self.drafter

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.overhead


@dataclass(frozen=True)
class Estimate:
    """The fields are what an operator could change in order to make it fit."""

    builder: LaunchBuilder
    context: int
    tensor_parallel: int
    cache_bytes: float

    @classmethod
    def of(cls, builder: LaunchBuilder) -> Estimate:
        cache_dtype = str(builder.options.get("kv-cache-dtype") or "auto")
        if cache_dtype == "auto":
            width: float = _DTYPE_BYTES.get(str(builder.dtype), 2)
        else:
            width = _DTYPE_BYTES.get(cache_dtype, 1 if "fp8" in cache_dtype or "int8" in cache_dtype else 0.375)
        return cls(builder, builder.context, builder.parallel("tensor"), width)

    @property
    def likely(self) -> Need:
        builder = self.builder
        # A linear-attention layer keeps a state for each draft token, to go back to if that is rejected.
        states = builder.target.state_bytes(self.tensor_parallel) * (builder.draft_tokens + 1) >> 20
        shrunk = 0.55 if self._is_quantised_at_load else 1
        target = max(self._target_share() * shrunk - self._offloaded(), 0)
        cache = self._cache(self._kv_mib() + states)
        return Need(int(target), builder.staged.drafter_mib // self.tensor_parallel, cache, _OVERHEAD)

    @property
    def least(self) -> Need:
        """What it cannot do without, where everything that is unknown turns out in its favour."""
        builder, likely = self.builder, self.likely
        # Without a dtype in the config the files may be float32, and halve.
        shrunk = 0.25 if self._is_quantised_at_load else 1 if builder.target.dtype else 0.5
        target = max(self._target_share() * shrunk * _SURELY_LOADED - self._offloaded(), 0)
        drafter = likely.drafter // (1 if builder.drafter.dtype in ("bfloat16", "float16") else 2)
        cache = self._cache(int(self._kv_mib() * (0.5 if builder.target.is_quantised else 1)))
        return Need(int(target), int(drafter * _SURELY_LOADED) // builder.parallel("pipeline"), cache, _LEAST_OVERHEAD)

    def longest_context_within(self, mib: int) -> int:
        """Return a multiple of 1024, or 0."""
        lengths = range(self.context // 1024 * 1024, 0, -1024)
        return next((length for length in lengths if replace(self, context=length).likely.total <= mib), 0)

    @property
    def _is_quantised_at_load(self) -> bool:
        method = str(self.builder.options.get("quantization") or "")
        return bool(method) and not _ONLY_FROM_FILES.match(method) and not self.builder.target.is_quantised

    def _target_share(self) -> float:
        builder, target = self.builder, self.builder.target
        gpus = self.tensor_parallel * builder.parallel("pipeline")
        # Experts are shared out over the data-parallel ranks as well.
        if target.has_experts:
            gpus *= builder.parallel("data")
        stored, loaded = (_DTYPE_BYTES.get(str(dtype), 2) for dtype in (target.dtype, builder.dtype))
        return builder.staged.target_mib * (1 if target.is_quantised else loaded / stored) / gpus

    def _offloaded(self) -> float:
        with contextlib.suppress(TypeError, ValueError):
            return float(self.builder.options.get("cpu-offload-gb") or 0) * 1024
        return 0

    def _kv_mib(self) -> int:
        builder = self.builder
        values = sum(model.kv_values(self.context, self.tensor_parallel) for model in (builder.target, builder.drafter))
        return int(values * self.cache_bytes / builder.parallel("pipeline") / builder.parallel("decode-context")) >> 20

    def _cache(self, one_request: int) -> int:
        return self.builder.amount("kv-cache-memory-bytes") >> 20 or one_request
