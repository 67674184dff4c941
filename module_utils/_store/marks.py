"""When each instance last staged a blob or a folder, which no release may name yet.

A mark is an empty file. Touching the blob itself would have it hashed again.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .._core.files import make_folder, waiting_turn
from .._core.layout import Layout

# Long enough to mend a refused plan, or to send the weights some days ahead of the deploy.
_GRACE = 7 * 24 * 3600


def is_recent(path: Path) -> bool:
    return time.time() - path.lstat().st_mtime < _GRACE


@dataclass(frozen=True)
class Marks:
    layout: Layout
    instance: str

    def turn(self) -> contextlib.AbstractContextManager[None]:
        """Pruning holds this, so a file is either marked in time, or gone before staging looks for it."""
        return waiting_turn(self.layout.root / "staged.lock")

    def add(self, paths: Iterable[Path]) -> None:
        with self.turn():
            for path in paths:
                mark = self.layout.staged / self.instance / path.parent.name / path.name
                make_folder(mark.parent)
                mark.touch()

    def forget(self, path: Path) -> None:
        for mark in self.layout.staged.glob(f"*/{path.parent.name}/{path.name}"):
            mark.unlink()

    def ever_staged(self) -> set[Path]:
        return set(map(self._subject, self._all()))

    def staged_lately(self, *, by_others: bool = False) -> set[Path]:
        marks = (mark for mark in self._all() if not by_others or mark.parents[1].name != self.instance)
        return {self._subject(mark) for mark in marks if is_recent(mark)}

    def _all(self) -> Iterable[Path]:
        return self.layout.staged.glob("*/*/*")

    def _subject(self, mark: Path) -> Path:
        return self.layout.root / mark.parent.name / mark.name
