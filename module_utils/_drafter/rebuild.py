"""Taking each field of a drafter's config from the best evidence, and recording which that was."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .._core.errors import DeployError, did_you_mean
from .._core.files import Json
from .checks import check_fields, contradiction, other_target
from .conventions import conventions
from .evidence import FULL, LAYER_IDS, MASK_ID, Evidence, Field, weigh
from .geometry import Geometry, measure
from .known import Clues, recognise
from .layouts import plain_tensors
from .quantised import is_quantised
from .spelling import canonical, is_drafter_config, merged, nested, other_spellings
from .target import TargetModel
from .window import settle_window

# vLLM has a default for these, so a published config that leaves one out has said something.
_UNSET_UNLESS_GIVEN = (
    *("rope_scaling", "is_causal", "dflash_config.causal", "dflash_config.sample_from_anchor"),
    *("dflash_config.final_logit_softcapping", "dflash_config.output_multiplier"),
)
_WINDOW = ("layer_types", "sliding_window", "use_sliding_window")
_TRANSFERABLE = (LAYER_IDS, MASK_ID, "block_size", "rope_theta", "rms_norm_eps", "hidden_act", *_WINDOW)


@dataclass(frozen=True)
class Sources:
    """Everything that may know a field, besides the tensors and the target."""

    overrides: Json = field(default_factory=dict)
    shipped: Json | None = None
    hub: Json | None = None
    sibling: Json | None = None
    table: Sequence[Json] = ()
    clues: Clues | None = None


@dataclass(frozen=True)
class Rebuilt:
    fields: dict[str, Field]
    notes: list[str]
    # Overrides in the operator's own spelling, where that is not ours.
    echoed: Json

    @property
    def config(self) -> Json:
        return merged(nested({name: each.value for name, each in self.fields.items()}), self.echoed)

    @property
    def guessed(self) -> list[str]:
        """Name each guessed field by its own last key."""
        return sorted(name.rpartition(".")[2] for name, each in self.fields.items() if each.guess)

    @property
    def speculative_tokens(self) -> int:
        """A block's first slot holds the last real token, unless the drafter predicts from it too."""
        from_anchor = self.config["dflash_config"].get("sample_from_anchor")
        return int(self.fields["block_size"].value) - (0 if from_anchor else 1)


def rebuild(tensors: Json, target_facts: Json, sources: Sources) -> Rebuilt:
    plain = plain_tensors(tensors)
    description = merged(canonical(sources.shipped or sources.hub or {}), canonical(sources.overrides))
    case = _Case(measure(plain, description), TargetModel.from_facts(target_facts))
    if is_quantised(plain):
        case.notes.append("The drafter is quantised. Such copies are reported to lose most of their acceptance.")
    override = case.supplied(Evidence("override", canonical(sources.overrides)))
    published = case.published(sources)
    strongest_first = [
        override,
        *published,
        *case.proven(),
        *case.known(sources, described=any(LAYER_IDS in each.values for each in (override, *published))),
        *case.sibling(sources.sibling),
        *conventions(case.drafter, case.target, case.ids),
    ]
    fields, without_override = weigh(strongest_first), weigh(strongest_first[1:])
    for name, value in override.values.items():
        if name in without_override:
            fields[name] = replace(
                fields[name], value=merged({name: without_override[name].value}, {name: value})[name]
            )
        elif suggestion := did_you_mean(name, without_override, cutoff=0.8):
            case.notes.append(f"The override {name} is passed on, but is no field that we know.{suggestion}")
    check_fields(fields, case.target)
    fields.update(settle_window(fields, strongest_first, case.drafter.layers))
    return Rebuilt(_tidied(fields, case.drafter), case.notes, other_spellings(sources.overrides))


def _tidied(fields: dict[str, Field], drafter: Geometry) -> dict[str, Field]:
    """Put what the tensors prove first and DFlash's own settings last, and leave out what is unset."""
    first = ["architectures", "model_type", *(name for name in drafter.fields if "." not in name)]
    order = dict.fromkeys([*first, *sorted(fields, key=lambda name: ("." in name, name))])
    unset = {name for name in _UNSET_UNLESS_GIVEN[1:] if name in fields and fields[name].value is None}
    return {name: fields[name] for name in order if name not in unset}


class _Case:
    """One drafter and its target, against which each piece of evidence is examined."""

    def __init__(self, drafter: Geometry, target: TargetModel) -> None:
        self.drafter = drafter
        self.target = target
        self.ids = target.layers_read_by(drafter)
        self.notes: list[str] = []

    def supplied(self, evidence: Evidence) -> Evidence:
        if problem := contradiction(evidence.values, self.drafter, self.ids):
            raise DeployError(f"The {evidence.source} contradicts the weights: {problem}. Correct it, or remove it.")
        if problem := other_target(evidence.values, self.drafter, self.target):
            raise self.target.mismatch(f"by the {evidence.source}, {problem}")
        return evidence

    def published(self, sources: Sources) -> list[Evidence]:
        if sources.shipped and is_drafter_config(sources.shipped):
            return [self.supplied(Evidence("config shipped with the weights", self._whole(sources.shipped)))]
        if sources.shipped:
            self.notes.append("The config.json beside the weights is no drafter's, so it is not used.")
        if sources.hub is None:
            return []
        problem = contradiction(canonical(sources.hub), self.drafter, self.ids)
        if problem or not is_drafter_config(sources.hub):
            reason = problem or "it is no drafter's"
            self.notes.append(f"The hub's config is not used, being for other weights: {reason}.")
            return []
        return [self.supplied(Evidence("config on the hub", self._whole(sources.hub)))]

    def _whole(self, config: Json) -> Json:
        """Fill in what a published config says by leaving it out. A fragment says nothing that way."""
        values = canonical(config)
        if "rope_theta" not in values or LAYER_IDS not in values:
            return values
        if not any(name in values for name in (*_WINDOW, "dflash_config.use_swa")):
            values["layer_types"] = [FULL] * self.drafter.layers
        return {**dict.fromkeys(_UNSET_UNLESS_GIVEN), **values}

    def proven(self) -> list[Evidence]:
        from_target = {"vocab_size": self.target.vocab_size, "num_target_layers": self.target.layers}
        if self.target.hidden_size != self.drafter.fields["hidden_size"]:
            from_target["target_hidden_size"] = self.target.hidden_size
        return [
            Evidence("tensor shapes", {"model_type": "qwen3", **self.drafter.fields}),
            Evidence("target config", from_target),
        ]

    def known(self, sources: Sources, described: bool) -> list[Evidence]:
        match = sources.clues and recognise(sources.table, self.drafter, self.target, sources.clues)
        if not match:
            return []
        made_for = match.entry["target"]
        if match.suits(self.target):
            return [match.evidence()]
        if described and not match.certain:
            return []
        raise self.target.mismatch(
            f"by its {match.by} it is {match.entry['repo']}, for {made_for['repo']} with {made_for['layers']} layers "
            f"and a vocabulary of {made_for['vocabulary']}, where this target has {self.target.layers} and "
            f"{self.target.vocab_size}"
        )

    def sibling(self, config: Json | None) -> list[Evidence]:
        """Borrow from another drafter only what can hold for this one."""
        if config is None:
            return []
        if not is_drafter_config(config):
            raise DeployError("The sibling's config is no DFlash drafter's. Name a drafter's config.json.")
        values = self._whole(config)
        unfit = set()
        if values.get("vocab_size", self.target.vocab_size) != self.target.vocab_size:
            unfit.add(MASK_ID)
        same_depth = values.get("num_target_layers", self.target.layers) == self.target.layers
        if not same_depth or contradiction({LAYER_IDS: values.get(LAYER_IDS)}, self.drafter, self.ids):
            unfit.add(LAYER_IDS)
        if contradiction({"layer_types": values.get("layer_types")}, self.drafter, self.ids):
            unfit.add("layer_types")
        if unfit:
            self.notes.append(f"Not taken from the sibling, which differs there: {', '.join(sorted(unfit))}.")
        wanted = (*_TRANSFERABLE, *_UNSET_UNLESS_GIVEN)
        borrowed = {name: values[name] for name in wanted if name in values and name not in unfit}
        return [Evidence("sibling drafter", borrowed, guess=True)]
