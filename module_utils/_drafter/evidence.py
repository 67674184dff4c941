"""Claims about config fields, each with its source, and the config that comes of them."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass, field
from typing import Any

from .._core.files import Json
from .._models.model_config import FULL, SLIDING

LAYER_IDS = "dflash_config.target_layer_ids"
MASK_ID = "dflash_config.mask_token_id"
CAUSAL = "dflash_config.causal"
USE_SWA = "dflash_config.use_swa"


@dataclass(frozen=True)
class Evidence:
    source: str
    # Values by dotted name, spelt as spelling.canonical does.
    values: Json
    guess: bool = False


@dataclass(frozen=True)
class Field:
    value: Any
    source: str
    guess: bool

    def shown(self) -> str:
        if isinstance(self.value, list) and self.value and all(kind in (SLIDING, FULL) for kind in self.value):
            return ", ".join(f"{len(list(run))} x {kind}" for kind, run in itertools.groupby(self.value))
        return json.dumps(self.value)


@dataclass(frozen=True)
class Rebuilt:
    config: Json
    fields: dict[str, Field]
    notes: list[str]
    # Each guessed field, by its own last key.
    guessed: list[str]
    samples_from_anchor: bool
    # The last keys of the guesses that a calibration can measure.
    uncertain: list[str] = field(default_factory=list)
    calibration: Json | None = None
    # Whether the config is a vendor's own. Its tensors then keep their names, less this prefix.
    is_kept: bool = False
    prefix: str = ""

    @property
    def speculative_tokens(self) -> int:
        """A block's first slot holds the last real token, unless the drafter predicts from it too."""
        return int(self.fields["block_size"].value) - (0 if self.samples_from_anchor else 1)


def weigh(strongest_first: list[Evidence]) -> dict[str, Field]:
    return {
        name: Field(value, evidence.source, evidence.guess)
        for evidence in reversed(strongest_first)
        for name, value in evidence.values.items()
    }
