"""How a setting is declared."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

# A tune plans its candidates as a deploy would.
DEPLOY = ("deploy", "tune")
# These change nothing on a host.
READ_ONLY = ("status", "verify", "bench", "logs", "releases", "prometheus")
# A rollback must work when the drafter, and whatever its settings look up, are gone. So few settings are read by all.
ALL = (*DEPLOY, "rollback", "remove", "stop", "start", "restart", *READ_ONLY)


@dataclass(frozen=True)
class Rule:
    # This completes "dflash_NAME must be ...".
    wording: str
    allows: Callable[[Any], object]
    # For each item of a list, or each value of a dict.
    each: Rule | None = None
    # The keys of a dict that `each` does not apply to.
    exempt: tuple[str, ...] = ()


@dataclass(frozen=True)
class Declaration:
    description: str
    default: object
    rule: Rule | None
    choices: tuple[str, ...]
    read_by: tuple[str, ...]


def setting(
    description: str,
    default: object = None,
    rule: Rule | None = None,
    choices: tuple[str, ...] = (),
    read_by: tuple[str, ...] = DEPLOY,
) -> Any:
    return field(metadata={Declaration: Declaration(description, default, rule, choices, read_by)})


def matching(pattern: str, wording: str) -> Rule:
    return Rule(wording, lambda value: re.fullmatch(pattern, str(value)))


def each_matching(pattern: str, wording: str, least: int = 0) -> Rule:
    """`wording` describes one item."""
    return Rule(
        f"a list of at least {least}, each {wording}", lambda items: len(items) >= least, matching(pattern, wording)
    )


def between(least: int, most: int, unit: str = "") -> Rule:
    return Rule(f"from {least} to {most}{unit}", lambda number: least <= number <= most)
