"""Laying the operator's overrides over the other evidence."""

from collections.abc import Collection

from .._core.errors import did_you_mean
from .checks import CHECKED_FIELDS
from .evidence import Evidence, Field
from .spelling import merged


def overridden(fields: dict[str, Field], override: Evidence) -> dict[str, Field]:
    result = dict(fields)
    for name, value in override.values.items():
        result[name] = Field(value, override.source, guess=False)
        beneath = fields.get(name)
        if beneath and isinstance(beneath.value, dict) and isinstance(value, dict) and beneath.value.keys() - value:
            # The keys that the override leaves alone are no surer than before.
            result[name] = Field(
                merged(beneath.value, value), f"{override.source}, over {beneath.source}", beneath.guess
            )
    return result


def stray_overrides(override: Evidence, known: Collection[str]) -> list[str]:
    """Return a note for each override that vLLM may never read, being mistyped or at the wrong level."""
    known = sorted({*known, *CHECKED_FIELDS})
    notes = []
    for name in override.values:
        if name not in known:
            namesake = next((each for each in known if each.split(".")[-1] == name.split(".")[-1]), None)
            hint = f" Did you mean {namesake}?" if namesake else did_you_mean(name, known, cutoff=0.8)
            notes.append(f"The override {name} is passed on, but is no field that we know.{hint}")
    return notes
