"""Keeping layer_types, sliding_window and use_sliding_window in step. vLLM ignores one without the others."""

from __future__ import annotations

from dataclasses import replace

from .._core.errors import DeployError
from .._core.files import Json
from .._models.model_config import FULL, SLIDING
from .conventions import USUAL_WINDOW, sliding_but_last
from .evidence import CAUSAL, USE_SWA, Evidence, Field


def spell_out_use_swa(values: Json, layers: int) -> Json:
    """With use_swa and no sliding layer type, vLLM slides every layer, but does not make it causal."""
    types = values.get("layer_types") or []
    if values.get(USE_SWA) is not True or not isinstance(types, list) or SLIDING in types:
        return values
    causal = {CAUSAL: False} if values.get(CAUSAL) is None else {}
    return {**values, **causal, "layer_types": [SLIDING] * layers, "use_sliding_window": True}


def _wants_sliding(evidence: Evidence) -> bool | None:
    """Say whether this evidence wants any sliding layer, or None where it is silent."""
    values = evidence.values
    if isinstance(values.get("layer_types"), list):
        return SLIDING in values["layer_types"]
    if values.get("use_sliding_window") is not None:
        return bool(values["use_sliding_window"])
    return bool(values["sliding_window"]) if "sliding_window" in values else None


def settle_window(fields: dict[str, Field], strongest_first: list[Evidence], layers: int) -> dict[str, Field]:
    """Return the three fields as the strongest evidence that speaks of any of them would have them."""
    decider = next(evidence for evidence in strongest_first if _wants_sliding(evidence) is not None)
    slides = bool(_wants_sliding(decider))
    said = Field(slides, decider.source, decider.guess)
    types, window = fields["layer_types"], fields["sliding_window"]
    if not slides:
        unused = {"layer_types": replace(said, value=[FULL] * layers), "sliding_window": replace(said, value=None)}
        return {**unused, "use_sliding_window": said, **({USE_SWA: said} if USE_SWA in fields else {})}
    if decider.values.get("use_sliding_window") is False:
        raise DeployError(
            f"The {decider.source} has sliding layers and use_sliding_window: false, which vLLM fails on. "
            "Set use_sliding_window: true, or make every layer full_attention, in dflash_drafter_config."
        )
    if SLIDING not in types.value:
        types = Field(sliding_but_last(layers), "convention", guess=True)
    if window.value is None:
        window = Field(USUAL_WINDOW, "convention", guess=True)
    return {"layer_types": types, "sliding_window": window, "use_sliding_window": said}
