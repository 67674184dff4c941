"""What a long step on the host is doing now. Anyone may read it, so it holds only phrases of our own."""

from __future__ import annotations

import contextlib
import json
import time
from dataclasses import dataclass
from pathlib import Path

from .._core.files import PUBLIC, Json

FILE_NAME = "progress.jsonl"
# The outage begins with this step.
STOPPING = "Stopping the old server"


@dataclass(frozen=True)
class Progress:
    """Nothing depends on it, so none of this fails."""

    path: Path

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self.path.write_bytes(b"")
            self.path.chmod(PUBLIC)

    def post(self, step: str, done: int | None = None, total: int | None = None) -> None:
        with contextlib.suppress(OSError), self.path.open("a") as file:
            file.write(json.dumps({"at": time.time(), "step": step, "done": done, "total": total}) + "\n")

    def phases(self) -> list[Json]:
        """Return each step with how long ago it began, since the controller's clock may differ."""
        with contextlib.suppress(OSError, ValueError):
            entries = map(json.loads, self.path.read_bytes().splitlines())
            return [{"step": each["step"], "ago": round(time.time() - each["at"], 2)} for each in entries]
        return []
