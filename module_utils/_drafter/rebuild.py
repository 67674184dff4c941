"""Taking each field of a drafter's config from the best evidence, and recording which that was."""

from __future__ import annotations

from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .checks import check_fields, contradiction, other_target
from .conventions import conventions
from .evidence import Evidence, Field, weigh
from .geometry import Geometry, measure
from .spelling import canonical, is_drafter_config, nested
from .target import TargetModel
from .window import settle_window


@dataclass(frozen=True)
class Rebuilt:
    fields: dict[str, Field]

    @property
    def config(self) -> Json:
        return nested({name: field.value for name, field in self.fields.items()})

    @property
    def guessed(self) -> list[str]:
        """Name each guessed field by its own last key."""
        return sorted(name.rpartition(".")[2] for name, field in self.fields.items() if field.guess)

    @property
    def speculative_tokens(self) -> int:
        """A block's first slot holds the last real token, unless the drafter predicts from it too."""
        from_anchor = self.config["dflash_config"].get("sample_from_anchor")
        return int(self.fields["block_size"].value) - (0 if from_anchor else 1)


def rebuild(tensors: Json, target_facts: Json, shipped: Json | None, overrides: Json) -> Rebuilt:
    drafter, target = measure(tensors), TargetModel.from_facts(target_facts)
    ids = target.layers_read_by(drafter)
    supplied = [Evidence("override", canonical(overrides))]
    if shipped and is_drafter_config(shipped):
        supplied.append(Evidence("published config", canonical(shipped)))
    for evidence in supplied:
        _check_supplied(evidence, drafter, target, ids)
    from_target = {"vocab_size": target.vocab_size, "num_target_layers": target.layers}
    if target.hidden_size != drafter.fields["hidden_size"]:
        from_target["target_hidden_size"] = target.hidden_size
    strongest_first = [
        *supplied,
        Evidence("tensor shapes", {"model_type": "qwen3", **drafter.fields}),
        Evidence("target config", from_target),
        *conventions(drafter, target, ids),
    ]
    fields = weigh(strongest_first)
    check_fields(fields, target)
    return Rebuilt({**fields, **settle_window(fields, strongest_first, drafter.layers)})


def _check_supplied(evidence: Evidence, drafter: Geometry, target: TargetModel, ids: int) -> None:
    if problem := contradiction(evidence.values, drafter, ids):
        raise DeployError(f"The {evidence.source} contradicts the weights: {problem}. Correct it, or remove it.")
    if problem := other_target(evidence.values, drafter, target):
        raise target.mismatch(f"by the {evidence.source}, {problem}")
