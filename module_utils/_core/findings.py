"""What the checks before a cutover have found. They all run, so that one run lists every problem."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from .errors import DeployError


@dataclass
class Findings:
    # Each of these would surely fail the cutover.
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Checks that a plan cannot make, since they need something to be staged first.
    postponed: list[str] = field(default_factory=list)

    @contextlib.contextmanager
    def noting_problems(self) -> Iterator[None]:
        try:
            yield
        except DeployError as error:
            self.problems.append(str(error))
