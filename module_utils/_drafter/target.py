"""What a target's config says about the drafters that can serve it."""

from __future__ import annotations

import json
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .._models.model_config import language_model
from .geometry import Geometry
from .spelling import is_drafter_config

_REQUIRED = ("hidden_size", "num_hidden_layers", "vocab_size")


@dataclass(frozen=True)
class TargetModel:
    name: str
    # The language model's settings, with those of a multimodal wrapper beneath them.
    config: Json
    mask_token_id: int | None

    @classmethod
    def from_facts(cls, facts: Json) -> TargetModel:
        config = facts["config"]
        if is_drafter_config(config) or "speculators_config" in config:
            raise DeployError(f"The target {facts['name']} is itself a drafter. Name the model that it drafts for.")
        config = language_model(config)
        for key in _REQUIRED:
            if type(config.get(key)) is not int or config[key] < 1:
                found = f"gives {key} as {json.dumps(config[key])}" if key in config else f"gives no {key}"
                raise DeployError(
                    f"The config.json of {facts['name']} {found}, where a whole number is needed. "
                    "Name a language model's folder, with its config as published."
                )
        return cls(facts["name"], config, facts["mask_token_id"])

    @property
    def hidden_size(self) -> int:
        return int(self.config["hidden_size"])

    @property
    def layers(self) -> int:
        return int(self.config["num_hidden_layers"])

    @property
    def vocab_size(self) -> int:
        return int(self.config["vocab_size"])

    @property
    def rope(self) -> Json:
        """Return the rotary settings in one dict: those of the full-attention layers, where there are two."""
        given = self.config.get("rope_parameters") or self.config.get("rope_scaling")
        rope: Json = given if isinstance(given, dict) else {}
        full = rope.get("full_attention")
        return {"rope_theta": self.config.get("rope_theta"), **(full if isinstance(full, dict) else rope)}

    def layers_read_by(self, drafter: Geometry, stated_hidden_size: object) -> int:
        """Return how many of our layers the drafter reads. Refuse one that was made for another model."""
        count, remainder = divmod(drafter.context_width, self.hidden_size)
        hidden, vocabulary = drafter.fields["hidden_size"], drafter.fields.get("vocab_size", self.vocab_size)
        has_own_ends = drafter.own_embeddings and "draft_vocab_size" in drafter.fields
        # Such a drafter can be narrower than its target, but fc.weight's width divides by many a wrong size too.
        may_differ = has_own_ends and stated_hidden_size == self.hidden_size
        if remainder or (hidden != self.hidden_size and not may_differ):
            raise self.mismatch(f"its hidden size is {hidden}, and the target's is {self.hidden_size}")
        if vocabulary != self.vocab_size:
            raise self.mismatch(f"its vocabulary has {vocabulary} tokens, and the target's {self.vocab_size}")
        drafted = drafter.fields.get("draft_vocab_size", self.vocab_size)
        self.check_mapped(drafted, drafter.maps_tokens)
        if drafted > self.vocab_size:
            raise self.mismatch(f"it drafts from more tokens than the target's vocabulary of {self.vocab_size}")
        if count > self.layers:
            raise self.mismatch(f"it reads {count} layers, and the target has only {self.layers}")
        return count

    def check_mapped(self, drafted: int, maps_tokens: bool) -> None:
        if drafted < self.vocab_size and not maps_tokens:
            raise DeployError(
                f"The drafter drafts from {drafted} tokens and lacks d2t, which maps them onto the {self.vocab_size} "
                f"of {self.name}. vLLM would load it in silence. Get the complete weights, and check the target."
            )

    def mismatch(self, reason: str) -> DeployError:
        return DeployError(
            f"The drafter was made for another target than {self.name}: {reason}. "
            "Get the drafter that was trained for this model."
        )
