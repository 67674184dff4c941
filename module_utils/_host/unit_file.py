"""Reading from a service's files how it would start now."""

from __future__ import annotations

import contextlib
import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import DeployError
from .impersonation import as_user
from .systemd import SystemdUnit

_SETTING = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$")
# A specifier, an escape, or a variable that systemd itself provides.
_NOT_PLAIN = re.compile(r"[%$\\]")


@dataclass(frozen=True)
class UnitFile:
    """The files are read, and not systemd's memory of them, since a restore reloads them."""

    unit: SystemdUnit
    settings: dict[str, list[str]]

    @classmethod
    def of(cls, unit: SystemdUnit) -> UnitFile:
        text = re.sub(r"(?m)^[ \t]*[#;].*\n", "", unit.systemctl("cat")).replace("\\\n", " ")
        settings: dict[str, list[str]] = defaultdict(list)
        for name, value in _SETTING.findall(text):
            settings[name] = [*settings[name], value] if value else []
        return cls(unit, settings)

    def paths(self, setting: str) -> list[str]:
        """Return those that the unit cannot start without. A dash in front makes one optional."""
        return [path for path in self.settings[setting] if path.startswith("/") and not re.search(r"[%*?]", path)]

    def has_own_mounts(self) -> bool:
        """Say whether it sees files under other paths than the host does."""
        binds = " ".join([*self.settings["BindPaths"], *self.settings["BindReadOnlyPaths"]]).split()
        is_moved = any(len(set(bind.lstrip("-").split(":")[:2])) > 1 for bind in binds)
        return is_moved or any(self.settings[name] for name in ("RootDirectory", "RootImage", "MountImages"))

    def environment(self) -> dict[str, str]:
        env = dict(word.partition("=")[::2] for line in self.settings["Environment"] for word in shlex.split(line))
        for path in self.settings["EnvironmentFile"]:
            with contextlib.suppress(OSError, DeployError):
                text = as_user(self.unit.user, Path(path.lstrip("-")).read_text)
                env.update((name, " ".join(shlex.split(value))) for name, value in _SETTING.findall(text))
        return env

    def command(self) -> list[str]:
        """Return no words unless there is one command, and all of it is known."""
        env, words = self.environment(), []
        lines = self.settings["ExecStart"]
        for word in shlex.split(lines[0].lstrip("-+!")) if len(lines) == 1 and "\\" not in lines[0] else []:
            if re.fullmatch(r"\$\w+", word) and word[1:] in env:
                words += shlex.split(env[word[1:]])
            else:
                words.append(re.sub(r"\$\{(\w+)\}", lambda match: env.get(match[1], "$"), word))
        return [] if any(map(_NOT_PLAIN.search, words)) else words
