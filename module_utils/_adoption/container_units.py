"""Finding a unit that starts a container without staying attached to it, as through Compose. It would do so at boot."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from .._core.errors import DeployError
from .._host import systemd
from .._host.systemd import SystemdUnit
from .containers import RunningContainer

_LABEL = "com.docker.compose."
# Of `up --pull`.
_VALUES = ("always", "missing", "never")
_COMMAND = re.compile(r"argv\[\]=(.*?) ; ignore_errors")


def starting_unit(container: RunningContainer) -> SystemdUnit | None:
    if not systemd.is_running():
        return None
    given = (container.details["Config"].get("Labels") or {}).items()
    labels = {name.removeprefix(_LABEL): value for name, value in given if name.startswith(_LABEL)}
    shown = systemd.systemctl("show", "--property=Id,ExecStart,WorkingDirectory,UnitFileState,MainPID", "*.service")
    for text in shown.split("\n\n"):
        unit = dict(line.partition("=")[::2] for line in text.splitlines())
        may_start_it = unit.get("UnitFileState") == "enabled" or unit.get("MainPID") != "0"
        for command in _COMMAND.findall(text) if may_start_it else []:
            if starts(command, unit.get("WorkingDirectory", ""), container.name, labels):
                _refuse_others(unit["Id"], command, container, labels.get("project"))
                return SystemdUnit(unit["Id"])
    return None


def _words(command: str) -> list[str]:
    return re.findall(r"[^\s=;&'\"]+", command)


def starts(command: str, folder: str, name: str, labels: Mapping[str, str]) -> bool:
    """`labels` are those that Compose has given the container, without their prefix."""
    words = _words(command)

    def values(*flags: str) -> list[str]:
        return [value for flag, value in zip(words, words[1:]) if flag in flags]

    if not any(word.endswith("compose") for word in words):
        is_engine = any(os.path.basename(word) in ("docker", "podman") for word in words)
        return is_engine and (name in values("--name") or {"start", name} <= set(words))
    if "up" not in words or "project" not in labels or set(values("-p", "--project-name")) - {labels["project"]}:
        return False
    home = labels.get("project.working_dir", "")
    files = {os.path.join(home, each) for each in labels.get("project.config_files", "").split(",")}
    named = {os.path.normpath(os.path.join(folder, each)) for each in values("-f", "--file")}
    is_its_project = named & files if named else os.path.normpath([folder, *values("--project-directory")][-1]) == home
    services = [word for word in words[words.index("up") + 1 :] if word[0].isalpha() and word not in _VALUES]
    return bool(is_its_project) and (not services or labels.get("service") in services)


def _refuse_others(unit: str, command: str, container: RunningContainer, project: str | None) -> None:
    engine = container.engine
    is_compose = project and "compose" in command
    started = engine.names(f"--filter=label={_LABEL}project={project}") if is_compose else set()
    started |= engine.names().intersection(_words(command)) if "start" in _words(command) else set()
    if others := sorted(started - {container.name}):
        raise DeployError(
            f"{unit} would start {container.name} again beside vLLM, and stopping that unit would stop {others[0]} "
            f"too. Name only the others in its `{'up --no-deps' if is_compose else 'start'}`, and run "
            "`systemctl daemon-reload`; nothing need be restarted."
        )
