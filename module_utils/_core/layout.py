"""Where things live under dflash_root."""

from __future__ import annotations

import os
import pwd
import sys
from dataclasses import dataclass
from pathlib import Path

from .memo import Memo

SYSTEM_ROOT = Path("/opt/dflash")
HOME_ROOT = ".local/share/dflash"


@dataclass(frozen=True)
class Layout:
    root: Path

    @classmethod
    def at(cls, root: str | None) -> Layout:
        if root:
            return cls(Path(os.path.abspath(os.path.expanduser(root))))
        if os.geteuid() == 0:
            return cls(SYSTEM_ROOT)
        return cls(Path(os.environ.get("HOME") or pwd.getpwuid(os.geteuid()).pw_dir) / HOME_ROOT)

    @property
    def agent(self) -> Path:
        return self.root / "agent.pyz"

    @property
    def blobs(self) -> Path:
        return self.root / "blobs"

    @property
    def calibration(self) -> Path:
        return self.root / "calibration"

    @property
    def drafters(self) -> Path:
        return self.root / "drafters"

    @property
    def images(self) -> Path:
        return self.root / "images"

    @property
    def incoming(self) -> Path:
        return self.root / "incoming"

    @property
    def instances(self) -> Path:
        return self.root / "instances"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def runtimes(self) -> Path:
        return self.root / "runtimes"

    @property
    def staged(self) -> Path:
        return self.root / "staged"

    @property
    def tools(self) -> Path:
        return self.root / "tools"

    def agent_command(self, *arguments: str) -> list[str]:
        return [os.path.realpath(sys.executable), "-I", str(self.agent), *arguments]

    def memo(self, read_only: bool = False) -> Memo:
        return Memo(self.root / "memo", read_only)
