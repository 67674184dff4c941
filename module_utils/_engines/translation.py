"""A running server's settings, said in vLLM's terms."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from .._core.files import Json

_PATH_OPTIONS = ("model", "tokenizer", "chat-template", "download-dir", "ssl-keyfile", "ssl-certfile")


@dataclass(frozen=True)
class Translation:
    options: Json
    dropped: dict[str, str] = field(default_factory=dict)

    def with_paths_from(self, cwd: Path) -> Translation:
        """Anchor relative paths, since the new server starts in another folder."""
        anchored = {
            name: str(cwd / value)
            for name in _PATH_OPTIONS
            if isinstance(value := self.options.get(name), str) and os.path.exists(cwd / value)
        }
        return Translation({**self.options, **anchored}, self.dropped)
