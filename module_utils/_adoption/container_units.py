"""Finding a unit that starts a container without staying attached to it, as through Compose. It would do so at boot."""

from __future__ import annotations

import re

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
    shown = systemd.systemctl("show", "--property=Id,ExecStart,WorkingDirectory,UnitFileState,MainPID", "*.service")
    for text in shown.split("\n\n"):
        unit = dict(line.partition("=")[::2] for line in text.splitlines())
        words = re.findall(r"[^\s=;&'\"]+", " ".join(_COMMAND.findall(text)))
        may_start_it = unit.get("UnitFileState") == "enabled" or unit.get("MainPID") != "0"
        if may_start_it and _runs_by_name(words, container.name):
            return SystemdUnit(unit["Id"])
        if may_start_it and _runs_its_project(words, unit.get("WorkingDirectory", ""), container):
            _refuse_other_services(unit["Id"], container)
            return SystemdUnit(unit["Id"])
    return None


def _runs_by_name(words: list[str], name: str) -> bool:
    line = " ".join(words)
    return bool(
        re.search(rf"\b(docker|podman) (start( -\S+)* {re.escape(name)}$|run .*--name {re.escape(name)} )", line)
    )


def _runs_its_project(words: list[str], folder: str, container: RunningContainer) -> bool:
    labels = container.details["Config"].get("Labels") or {}
    if "up" not in words or not any(word.endswith("compose") for word in words) or f"{_LABEL}project" not in labels:
        return False
    places = {labels.get(f"{_LABEL}project.working_dir"), *labels.get(f"{_LABEL}project.config_files", "").split(",")}
    services = [word for word in words[words.index("up") + 1 :] if word[0].isalpha() and word not in _VALUES]
    is_started = not services or labels.get(f"{_LABEL}service") in services
    return is_started and any(each.rstrip("/") in places - {""} for each in (folder, *words))


def _refuse_other_services(unit: str, container: RunningContainer) -> None:
    project = container.details["Config"]["Labels"][f"{_LABEL}project"]
    members = container.engine.run("ps", f"--filter=label={_LABEL}project={project}", "--format={{.Names}}").split()
    if others := sorted(set(members) - {container.name}):
        raise DeployError(
            f"{unit} runs the Compose project of {container.name}, and would start it again beside vLLM. Stopping that "
            f"unit would stop {others[0]} too. Name only the other services in its `up --no-deps`, and run "
            "`systemctl daemon-reload`; nothing need be restarted."
        )
