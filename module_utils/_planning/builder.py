"""A launch while it is being worked out."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .._core.arguments import Staged
from .._core.files import Json
from .._core.findings import Findings
from .._engines import vllm
from .._models.model_config import language_model
from .shape import Shape

DRAFT_TOKENS = "num_speculative_tokens"


@dataclass
class LaunchBuilder:
    staged: Staged
    options: Json
    env: Json
    # The options that the operator has set, with num_speculative_tokens and the drafter's max_position_embeddings
    # among them. They are checked, but never changed.
    fixed: frozenset[str]
    findings: Findings

    @property
    def target(self) -> Shape:
        """As vLLM sees it, with hf-overrides laid over its config."""
        overrides = vllm.json_option(self.options, "hf-overrides")
        return Shape({**language_model(self.staged.target_config), **language_model(overrides)})

    @property
    def speculates(self) -> bool:
        return self.staged.drafter is not None

    @property
    def drafter(self) -> Shape:
        return Shape.of(self.staged.drafter_config)

    @property
    def dtype(self) -> str | None:
        """The dtype that both models will run in on a GPU."""
        asked = str(self.options.get("dtype") or "auto").lower()
        if asked == "auto":
            return "bfloat16" if self.target.dtype == "float32" else self.target.dtype
        return {"half": "float16", "float": "float32"}.get(asked, asked)

    @property
    def cache_dtype(self) -> str:
        asked = str(self.options.get("kv-cache-dtype") or "auto")
        return str(self.target.cache_dtype or self.dtype) if asked == "auto" else asked

    @property
    def draft_tokens(self) -> int:
        return vllm.whole_number(self.options.get(vllm.SPECULATION, {}), DRAFT_TOKENS, 0)

    @property
    def context(self) -> int:
        """The longest request, or 0 where vLLM is told to take whatever fits."""
        asked = self.options.get("max-model-len")
        return self.target.default_context if asked is None else self.amount("max-model-len")

    def amount(self, name: str) -> int:
        """Read a figure as vLLM does, where k is 1000 and K is 1024. Anything else counts as 0."""
        figure = re.fullmatch(r"(\d+(?:\.\d+)?)([kKmMgG]?)", str(self.options.get(name)))
        if figure is None:
            return 0
        power = " kmg".index(figure[2].lower() or " ")
        return int(float(figure[1]) * (1024 if figure[2].isupper() else 1000) ** power)

    def parallel(self, kind: str) -> int:
        return vllm.whole_number(self.options, f"{kind}-parallel-size")

    def splits_over(self, gpus: int) -> bool:
        return self.target.splits_over(gpus) and self.drafter.splits_over(gpus)

    def derive(self, name: str, value: object) -> None:
        if name not in self.fixed:
            self.options[name] = value

    def set_draft_tokens(self, count: int) -> None:
        if self.speculates:
            self.options[vllm.SPECULATION] = {**self.options[vllm.SPECULATION], DRAFT_TOKENS: count}

    def is_older_than(self, release: tuple[int, int]) -> bool:
        ours = vllm.release_of(self.staged.vllm_version)
        return ours is not None and ours < release
