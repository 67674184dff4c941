"""What a drafter's own config says, outright and by leaving things out."""

from .._core.files import Json
from .._models.model_config import FULL, SLIDING
from .evidence import CAUSAL, LAYER_IDS, USE_SWA
from .geometry import DFLASH, DFLASH2
from .spelling import canonical

# vLLM has a default for these, so a whole config that leaves one out has said something.
UNSET_UNLESS_GIVEN = (
    *("is_causal", CAUSAL, "dflash_config.sample_from_anchor"),
    *("dflash_config.final_logit_softcapping", "dflash_config.output_multiplier"),
)
_NULL_IS_A_VALUE = ("rope_scaling", "sliding_window")


def stated(config: Json, layers: int) -> Json:
    values = {name: value for name, value in canonical(config).items() if value is not None or name in _NULL_IS_A_VALUE}
    # Trainers name classes of their own here, and their code is not staged.
    values.pop("model_type", None)
    if values.get("architectures") not in ([DFLASH], [DFLASH2]):
        values.pop("architectures", None)
    if not is_whole(config):
        return values
    implied: Json = {"rope_scaling": None, **dict.fromkeys(UNSET_UNLESS_GIVEN), **_implied_layer_types(values, layers)}
    if "transformer_layer_config" in config:
        implied[CAUSAL] = False
    return {**implied, **values}


def is_whole(config: Json) -> bool:
    """A fragment says nothing by what it leaves out."""
    values = canonical(config)
    return all(values.get(name) is not None for name in ("rope_theta", LAYER_IDS))


def _implied_layer_types(values: Json, layers: int) -> Json:
    if not any(values.get(name) for name in ("sliding_window", "use_sliding_window", USE_SWA)):
        return {"layer_types": [FULL] * layers}
    # Qwen3's rule. Where it would leave a stated window unused, the config's intent is in doubt.
    first = values.get("max_window_layers")
    if values.get("use_sliding_window") and not values.get(USE_SWA) and type(first) is int and 0 <= first < layers:
        return {"layer_types": [FULL] * first + [SLIDING] * (layers - first)}
    return {}
