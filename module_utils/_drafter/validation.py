"""Examining each piece of evidence against one drafter and its target: to be used, passed over or refused."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._core.errors import DeployError
from .._core.files import Json
from .checks import contradiction, how_to_set, other_target, target_rules
from .evidence import LAYER_IDS, MASK_ID, USE_SWA, Evidence, weigh
from .geometry import Geometry
from .known import Match
from .published import UNSET_UNLESS_GIVEN, stated
from .spelling import HOLDS_GUESSES, canonical, is_drafter_config
from .target import TargetModel
from .window import spell_out_use_swa

SHIPPED, ON_HUB = "config shipped with the weights", "config on the hub"
_TRANSFERABLE = (
    *(LAYER_IDS, MASK_ID, "block_size", "rope_theta", "rope_scaling", "rms_norm_eps", "hidden_act", "is_neox_style"),
    *("layer_types", "sliding_window", "use_sliding_window", USE_SWA, *UNSET_UNLESS_GIVEN),
)


@dataclass(frozen=True)
class Validator:
    drafter: Geometry
    target: TargetModel
    # How many of the target's layers the drafter reads.
    ids: int
    notes: list[str] = field(default_factory=list)

    def override(self, config: Json) -> Evidence:
        return self._checked(Evidence("override", spell_out_use_swa(canonical(config), self.drafter.layers)))

    def shipped(self, config: Json | None) -> list[Evidence]:
        if not config:
            return []
        if not is_drafter_config(config):
            self.notes.append("The config.json beside the weights is no drafter's, so it is not used.")
            return []
        if config.get(HOLDS_GUESSES):
            self.notes.append(
                f"The config.json beside the weights was rebuilt earlier, so the fields in its {HOLDS_GUESSES} "
                "are still guesses. Delete it to rebuild afresh, or take out that entry to vouch for them."
            )
        return self._published(SHIPPED, config)

    def hub(self, config: Json | None) -> list[Evidence]:
        if config is None:
            return []
        problem = contradiction(self._stated(config), self.drafter, self.ids)
        if problem or not is_drafter_config(config):
            reason = problem or "it is no drafter's"
            self.notes.append(f"The hub's config is not used, being for other weights: {reason}.")
            return []
        return self._published(ON_HUB, config)

    def proven(self) -> list[Evidence]:
        from_target = {"vocab_size": self.target.vocab_size, "num_target_layers": self.target.layers}
        if self.target.hidden_size != self.drafter.fields["hidden_size"]:
            from_target["target_hidden_size"] = self.target.hidden_size
        return [
            Evidence("tensor shapes", {"model_type": "qwen3", **self.drafter.fields}),
            Evidence("target config", from_target),
        ]

    def known(self, match: Match | None, override: Evidence, published: list[Evidence]) -> list[Evidence]:
        if not match:
            return []
        made_for = match.entry["target"]
        if match.suits(self.target):
            if not match.marks_fit(self.target) and not match.is_named_in(self.target.name):
                self.notes.append(
                    f"By its {match.by} the drafter is {match.entry['repo']}, but {self.target.name} does not look "
                    f"like {made_for['repo']}. A drafter for another release of a model fits, but may draft badly."
                )
            if match.certain:
                self._compare(match, published)
            return [match.evidence()]
        if not match.certain and any(LAYER_IDS in each.values for each in (override, *published)):
            return []
        error = self.target.mismatch(
            f"by its {match.by} it is {match.entry['repo']}, for {made_for['repo']} with {made_for['layers']} layers "
            f"and a vocabulary of {made_for['vocabulary']}, where this target has {self.target.layers} and "
            f"{self.target.vocab_size}"
        )
        if match.certain:
            raise error
        raise DeployError(f"{error} If its {match.by} misleads, set {how_to_set(LAYER_IDS)}.")

    def sibling(self, config: Json | None) -> list[Evidence]:
        """Borrow from another drafter only what can hold for this one."""
        if config is None:
            return []
        if not is_drafter_config(config):
            raise DeployError("The sibling's config is no DFlash drafter's. Name a drafter's config.json.")
        values = self._stated(config)
        borrowed = {name: values[name] for name in _TRANSFERABLE if name in values}
        unfit = {name for name, value in borrowed.items() if contradiction({name: value}, self.drafter, self.ids)}
        for name, (is_valid, _) in target_rules(self.target).items():
            depends_on = "vocab_size" if name == MASK_ID else "num_target_layers"
            elsewhere = depends_on in values and other_target(
                {depends_on: values[depends_on]}, self.drafter, self.target
            )
            if name in borrowed and (elsewhere or not is_valid(borrowed[name])):
                unfit.add(name)
        if unfit:
            self.notes.append(f"Not taken from the sibling, which differs there: {', '.join(sorted(unfit))}.")
        fitting = {name: value for name, value in borrowed.items() if name not in unfit}
        return [Evidence("sibling drafter", fitting, guess=True)]

    def _stated(self, config: Json) -> Json:
        return spell_out_use_swa(stated(config, self.drafter.layers), self.drafter.layers)

    def _published(self, source: str, config: Json) -> list[Evidence]:
        """A config that we wrote lists its guesses. What it leaves unsaid is one too."""
        values, guessed = self._checked(Evidence(source, self._stated(config))).values, config.get(HOLDS_GUESSES)
        if not guessed:
            return [Evidence(source, values)]
        written = canonical(config) if isinstance(guessed, list) else {}
        sure = {name: values[name] for name in values if name in written and name.rpartition(".")[2] not in guessed}
        return [Evidence(source, sure), Evidence(source, values, guess=True)]

    def _checked(self, evidence: Evidence) -> Evidence:
        if problem := contradiction(evidence.values, self.drafter, self.ids):
            raise DeployError(f"The {evidence.source} contradicts the weights: {problem}. Correct it, or remove it.")
        if problem := other_target(evidence.values, self.drafter, self.target):
            raise self.target.mismatch(f"by the {evidence.source}, {problem}")
        return evidence

    def _compare(self, match: Match, published: list[Evidence]) -> None:
        """A sibling's config, copied beside the weights, can fit every tensor. Only the checksum shows it up."""
        given, known = weigh([each for each in published if not each.guess]), match.evidence().values
        if differing := [name for name, value in known.items() if name in given and given[name].value != value]:
            self.notes.append(
                f"By their checksum these weights are {match.entry['repo']}, whose published config differs from the "
                f"{given[differing[0]].source} in {', '.join(differing)}. If that is another drafter's, remove it."
            )
