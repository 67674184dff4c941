"""What a calibration is asked about, and its result as evidence."""

from .._core.errors import DeployError
from .._core.files import Json
from .evidence import CAUSAL, LAYER_IDS, MASK_ID, Evidence, Field

MEASURED = "measured"
# Dotted names, by the last key that a calibration knows them by.
_MEASURABLE = {
    name.rpartition(".")[2]: name
    for name in (LAYER_IDS, MASK_ID, "block_size", "rope_theta", "layer_types", "sliding_window", "is_causal")
}
# Where no rule gives the mask id, the search must begin somewhere.
STARTING_POINT = Evidence("to be measured", {MASK_ID: 0}, guess=True)


def uncertain(fields: dict[str, Field]) -> list[str]:
    known = {**fields, "is_causal": fields.get("is_causal") or fields[CAUSAL]}
    return [key for key, name in _MEASURABLE.items() if known[name].guess]


def as_evidence(result: Json, before: dict[str, Field]) -> list[Evidence]:
    """A guess that the search left alone, and could not confirm, keeps its source."""
    values = {_MEASURABLE[key]: value for key, value in result["values"].items()}
    decided = {_MEASURABLE[key] for key, finding in result["findings"].items() if finding["decided"]}
    unchanged = {
        name for name, each in before.items() if values.get(name) == each.value and each.source != STARTING_POINT.source
    }
    return [
        Evidence(MEASURED, {name: values[name] for name in decided}),
        Evidence("best fit", {name: values[name] for name in values.keys() - decided - unchanged}, guess=True),
    ]


def check_fit(result: Json, target: str) -> None:
    if result["fits"]:
        return
    best = f"The best config has an acceptance length of {result['held_out_acceptance_length']:.2f}"
    if not result["finished"]:
        raise DeployError(f"Calibration ran out of time. {best} so far. Raise its time budget.")
    raise DeployError(
        f"The drafter was not made for this target, {target}: it fits under no config. {best}, where a working "
        "drafter has 3 or more. Get the one that was trained for this model; or, if it knows only one kind of text, "
        "calibrate with prompts of that kind."
    )


def in_words(result: Json) -> list[str]:
    lines = [
        f"Calibration found an acceptance length of {result['acceptance_length']:.2f}, and of "
        f"{result['held_out_acceptance_length']:.2f} on text that its search did not see."
    ]
    if not result["finished"]:
        lines.append("It ran out of time, so every field is still a guess.")
    for key, finding in result["findings"].items():
        value, rival = (Field(each, "", False).shown() for each in (result["values"][key], finding["runner_up"]))
        lead = "no rival" if finding["margin"] is None else f"{finding['margin']:+.3g} {finding['unit']} over {rival}"
        lines.append(f"  {key} = {value}: {MEASURED if finding['decided'] else 'still a guess'}, {lead}")
    return lines
