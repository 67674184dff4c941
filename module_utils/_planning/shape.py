"""What a model's config says about its heads and about the memory that a request takes."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._core.files import Json
from .._models.model_config import language_model

_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"


@dataclass(frozen=True)
class Shape:
    """A figure that the config does not give counts as 0, so that nothing is refused for want of it."""

    config: Json

    @classmethod
    def of(cls, config: Json) -> Shape:
        return cls(language_model(config))

    def _number(self, *keys: str) -> int:
        return next((value for key in keys if type(value := self.config.get(key)) is int and value > 0), 0)

    @property
    def heads(self) -> int:
        return self._number("num_attention_heads")

    @property
    def kv_heads(self) -> int:
        return self._number("num_key_value_heads", "num_attention_heads")

    @property
    def context(self) -> int:
        return self._number("max_position_embeddings")

    @property
    def dtype(self) -> str | None:
        return self.config.get("dtype") or self.config.get("torch_dtype")

    @property
    def is_quantised(self) -> bool:
        return bool(self.config.get("quantization_config"))

    @property
    def has_experts(self) -> bool:
        return self._number("num_experts", "num_local_experts", "n_routed_experts") > 1

    @property
    def is_dflash2(self) -> bool:
        return "DFlash2DraftModel" in (self.config.get("architectures") or [])

    @property
    def layers(self) -> list[str]:
        if isinstance(listed := self.config.get("layer_types"), list):
            return listed
        count = self._number("num_hidden_layers")
        if interval := self._number("full_attention_interval"):
            return [_LINEAR if number % interval else _FULL for number in range(1, count + 1)]
        slides = self._number("sliding_window") and self.config.get("use_sliding_window") is not False
        return [_SLIDING if slides else _FULL] * count

    @property
    def window(self) -> int:
        return self._number("sliding_window") if _SLIDING in self.layers else 0

    @property
    def mixes_windows(self) -> bool:
        return {_FULL, _SLIDING} <= set(self.layers)

    def splits_over(self, gpus: int) -> bool:
        """vLLM shares out the attention heads, and either shares out or repeats the KV heads."""
        shared_out = (self.heads, self._number("linear_num_key_heads"), self._number("linear_num_value_heads"))
        kv_heads = self.kv_heads or 1
        return all(count % gpus == 0 for count in shared_out) and (kv_heads % gpus == 0 or gpus % kv_heads == 0)

    def kv_values(self, tokens: int, tensor_parallel: int) -> int:
        """Count what one GPU caches for a request of this length. A linear-attention layer caches nothing."""
        caching = self.layers[: len(self.layers) - self._number("num_kv_shared_layers")]
        full = caching.count(_FULL) * tokens * self._values_per_token(tensor_parallel, is_full=True)
        sliding = caching.count(_SLIDING) * min(tokens, self.window) * self._values_per_token(tensor_parallel, False)
        return full + sliding

    def _values_per_token(self, tensor_parallel: int, is_full: bool) -> int:
        if latent := self._number("kv_lora_rank"):
            # Every GPU keeps the whole latent.
            return latent + self._number("qk_rope_head_dim")
        heads = (is_full and self._number("num_global_key_value_heads")) or self.kv_heads
        size = (is_full and self._number("global_head_dim")) or self._number("head_dim")
        size = size or self._number("hidden_size") // (self.heads or 1)
        return 2 * math.ceil(heads / tensor_parallel) * size

    def state_bytes(self, tensor_parallel: int) -> int:
        """Size one copy of a request's state in the linear-attention layers, on one GPU."""
        sizes = ("linear_num_value_heads", "linear_key_head_dim", "linear_value_head_dim")
        width = 4 if self.config.get("mamba_ssm_dtype") == "float32" else 2
        return self.layers.count(_LINEAR) * math.prod(map(self._number, sizes)) * width // tensor_parallel
