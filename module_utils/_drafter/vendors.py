"""Drafters whose layout or architecture our rules do not cover. Their own config is kept, and held to the tensors."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import Json
from .._models.model_config import FULL, SLIDING, language_model
from .checks import contradiction
from .evidence import MASK_ID
from .geometry import DFLASH, DFLASH2, LAYER, Backbone, count_layers, incomplete, measure, some
from .layouts import mapped_name, plain_tensors, refuse_other_models
from .quantised import FLOAT_DTYPES, check_scales, is_quantised
from .spelling import HOLDS_GUESSES, canonical, is_drafter_config

_QWEN3_DSPARK = "Qwen3DSparkModel"
_MARKOV_HEAD = "markov_head."
# vLLM builds these on DFlash's own model, so they need all of its tensors. Each with those that it adds.
_ON_DFLASH = {
    "MuseGlimmerAssistantModel": (),
    "Qwen3XPressModel": ("xpress_head.",),
    "LiLiCorrDraftModel": ("lilicorr.",),
    "DSpineDraftModel": ("injection.", "selected_prefix_bridge."),
    _QWEN3_DSPARK: (_MARKOV_HEAD,),
    "Qwen3OmniDSparkModel": (_MARKOV_HEAD,),
}
# These have models of their own in vLLM, as the other DSpark drafters do, even where their tensors look like DFlash's.
_APART = ("LagunaForCausalLM", "DFlash2BeamDraftModel")
_BY_SPECULATORS_TYPE = {"dflash": DFLASH, "dflash2": DFLASH2, "dspine": "DSpineDraftModel", "dspark": _QWEN3_DSPARK}
_ATTENTION = re.compile(r"(.*?)layers\.\d+\.self_attn\.")


def architecture_of(config: Json) -> str:
    """Name the model that vLLM picks for this config, less the DFlash that it puts before a vendor's name."""
    listed = config.get("architectures")
    name = str(listed[0]) if isinstance(listed, list) and listed else ""
    if name == "DSparkDraftModel" and config.get("model_type") == "qwen3":
        return _QWEN3_DSPARK
    if (bare := name.removeprefix("DFlash")) in (*_ON_DFLASH, *_APART):
        return bare
    return _BY_SPECULATORS_TYPE.get(str(config.get("speculators_model_type")), name)


def method_of(config: Json) -> str:
    """vLLM refuses a DSpark drafter under any other speculative method."""
    return "dspark" if "DSpark" in architecture_of(config) else "dflash"


@dataclass(frozen=True)
class VendorsDrafter:
    config: Json
    # Under the names that vLLM's models know, and without the prefix.
    tensors: Json
    prefix: str

    @classmethod
    def of(cls, config: Json | None, tensors: Json) -> VendorsDrafter | None:
        """Return None for a drafter that has no config of its own, or that our rules can judge."""
        if not (config and is_drafter_config(config) and architecture_of(config)) or config.get(HOLDS_GUESSES):
            return None
        prefix = min((match[1] for match in map(_ATTENTION.match, tensors) if match), key=len, default="")
        drafter = cls(config, {mapped_name(name.removeprefix(prefix)): each for name, each in tensors.items()}, prefix)
        if drafter.has_own_model:
            return drafter
        if drafter.is_plain or all(kind in (FULL, SLIDING) for kind in drafter.layer_types):
            with contextlib.suppress(DeployError):
                measure(plain_tensors(tensors), drafter.values)
                return None
        backbone = Backbone.of(drafter.tensors)
        # Other families of layers have no q_norm and k_norm. Any other gap is a loss, with nothing in its place.
        may_lack = not drafter.is_plain and all(re.search(r"\.[qk]_norm\.", name) for name in backbone.missing)
        if not (backbone.strange or may_lack):
            return None
        refuse_other_models(drafter.tensors, by_what_it_lacks=drafter.is_plain)
        return drafter

    @property
    def architecture(self) -> str:
        return architecture_of(self.config)

    @property
    def is_plain(self) -> bool:
        return self.architecture in (DFLASH, DFLASH2)

    @property
    def is_on_dflash(self) -> bool:
        return self.is_plain or self.architecture in _ON_DFLASH

    @property
    def is_dspark(self) -> bool:
        return method_of(self.config) == "dspark"

    @property
    def has_own_model(self) -> bool:
        return self.is_dspark or self.architecture in (*_ON_DFLASH, *_APART)

    @property
    def kind(self) -> str:
        family = "a DSpark drafter" if self.is_dspark else "a vendor's drafter"
        return f"{family} ({self.architecture})"

    @property
    def values(self) -> Json:
        """Return the config by dotted names, as vLLM reads it."""
        # In the speculators layout, vLLM makes dflash_config from the other fields.
        unread = ("dflash_config",) if "transformer_layer_config" in self.config else ()
        config = {name: value for name, value in self.config.items() if name not in unread}
        if isinstance(config.get("text_config"), dict):
            config = {**config.pop("text_config"), **config}
        if config.get("dspark_target_layer_ids"):
            config["target_layer_ids"] = config["dspark_target_layer_ids"]
        values = {name: value for name, value in canonical(config).items() if value is not None}
        for name, spelling in ((MASK_ID, "dspark_noise_token_id"), ("block_size", "dspark_block_size")):
            if spelling in values:
                values.setdefault(name, values[spelling])
        return values

    @property
    def layer_types(self) -> list[object]:
        listed = language_model(self.config).get("layer_types")
        return listed if isinstance(listed, list) else []

    def width_of(self, name: str, axis: int) -> int | None:
        """A packed matrix does not show its true shape."""
        tensor = self.tensors.get(name)
        is_plain = tensor and (tensor["dtype"] in FLOAT_DTYPES or tensor["dtype"].startswith("F8"))
        return int(tensor["shape"][axis]) if tensor and is_plain and len(tensor["shape"]) > axis else None

    def check(self) -> list[str]:
        """Refuse what the tensors contradict, and return what could not be checked."""
        backbone = Backbone.of(self.tensors)
        self._check_head()
        if backbone.missing and self.architecture in _ON_DFLASH:
            raise incomplete(backbone.missing)
        self._check_layers_alike()
        is_measurable = self.is_on_dflash and not backbone.missing
        if problem := self._on_dflash(backbone) if is_measurable else self._in_any_layout(backbone):
            raise DeployError(
                f"The drafter's own config contradicts the weights: {problem}. "
                "Get the complete weights with their own config.json."
            )
        unchecked = [f"the tensors {some(backbone.unshared)}"] if backbone.unshared else []
        return unchecked if is_measurable else [*unchecked, "whether a tensor is missing or has the wrong shape"]

    def caveat(self, unchecked: list[str]) -> str:
        if self.is_plain:
            return (
                f"Not checked: {'; '.join(unchecked)}. Unless this vLLM's DFlash model has a place for them, it will "
                "fail to start, and the old server will be restored."
            )
        doubts = "; ".join([*unchecked, "the fields that only this architecture reads"])
        return f"Not checked: {doubts}. vLLM reads the config before the stop, and the gate then judges the drafts."

    def _check_head(self) -> None:
        added = _ON_DFLASH.get(self.architecture)
        if added and not any(name.startswith(added) for name in self.tensors):
            raise incomplete([f"{added[0]}*, which {self.kind} needs"])
        if any(name.startswith(_MARKOV_HEAD) for name in self.tensors) and not self.is_dspark:
            raise DeployError(
                f"The weights are a DSpark drafter's, with a Markov head, but their config says {self.architecture}. "
                f"Get their own config.json, or set architectures: [{_QWEN3_DSPARK}] in this one."
            )

    def _check_layers_alike(self) -> None:
        """Layers may differ in kind, but one that has only a part of another's tensors has lost the rest."""
        layers: dict[int, set[str]] = {}
        for match in filter(None, map(LAYER.match, self.tensors)):
            layers.setdefault(int(match[1]), set()).add(match.string[match.end() :])
        kinds = dict(enumerate(self.layer_types))
        for number in range(count_layers(self.tensors) if layers else 0):
            own = layers.get(number, set())
            for other, names in layers.items():
                lost = [
                    name for name in names - own if name.startswith(("self_attn.", "mlp.")) and name.endswith(".weight")
                ]
                if own < names and kinds.get(number) == kinds.get(other) and lost:
                    raise incomplete(f"layers.{number}.{name}" for name in lost)

    def _on_dflash(self, backbone: Backbone) -> str | None:
        values = self.values
        geometry = measure(backbone.tensors, values)
        sizes = {name: value for name, value in values.items() if name in geometry.fields and name != "architectures"}
        return contradiction({**sizes, "layer_types": values.get("layer_types")}, geometry, 0)

    def _in_any_layout(self, backbone: Backbone) -> str | None:
        values = self.values
        check_scales(backbone.tensors)
        if is_quantised(backbone.tensors) and not values.get("quantization_config"):
            return "it has no quantization_config, but the tensors are quantised"
        shown = {
            "num_hidden_layers": count_layers(self.tensors) if any(map(LAYER.match, self.tensors)) else None,
            "hidden_size": self.width_of("layers.0.input_layernorm.weight", 0) or self.width_of("norm.weight", 0),
            "intermediate_size": self.width_of("layers.0.mlp.gate_proj.weight", 0),
        }
        for name, size in shown.items():
            if size and values.get(name, size) != size:
                return f"{name} is {values[name]}, but the tensors say {size}"
        if "hidden_size" in values and not any(values["hidden_size"] in t["shape"] for t in self.tensors.values()):
            return f"hidden_size is {values['hidden_size']}, but no tensor has that size"
        return None
