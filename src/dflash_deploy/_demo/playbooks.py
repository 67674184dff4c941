"""Running the collection's own playbooks against this machine."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json

from .._runner import TUNING, Playbook
from .narration import Report

_LINES_SHOWN = 15


def write_inventory(path: Path, settings: Json) -> None:
    connection = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "ansible_become": False,
        # The default goes by the password file, where a container's user often has no home.
        "ansible_remote_tmp": str(path.with_name("tmp")),
    }
    group = {"hosts": {"localhost": connection}, "vars": {**settings, "dflash_report_dir": str(path.parent)}}
    path.write_text(yaml.safe_dump({"gpu_hosts": group}, sort_keys=False))


def run_playbook(name: str, inventory: Path, on_start: Report, on_done: Report) -> Json:
    """Return the closing summary's rows, by host. The whole output is kept beside the inventory."""
    log_path = inventory.with_name(f"{name}.log")
    with log_path.open("w", buffering=1) as log:
        events = _Events(log, on_start, on_done)
        status = Playbook(name, [f"--inventory={inventory}"], env=TUNING).run(events.handle)
    if status != 0 or not events.summary:
        cause = events.first_failure or "\n".join(log_path.read_text().strip().splitlines()[-_LINES_SHOWN:])
        raise DeployError(f"{name}.yml failed. {cause}\nIts whole output is in {log_path}")
    return events.summary


@dataclass
class _Events:
    log: TextIO
    on_start: Report
    on_done: Report
    summary: Json = field(default_factory=dict)
    first_failure: str | None = None

    def handle(self, event: Json) -> None:
        if event.get("stdout"):
            print(event["stdout"].replace("\r\n", "\n"), file=self.log)
        kind, data = event.get("event"), event.get("event_data", {})
        if kind == "playbook_on_task_start":
            self.on_start(data["task"])
        elif kind == "runner_on_ok" and data["task_action"] == "dflash.deploy.summary":
            self.summary = data["res"]["hosts"]
        elif kind == "runner_on_ok":
            self.on_done(data["task"])
        elif kind in ("runner_on_failed", "runner_on_unreachable") and not data.get("ignore_errors"):
            self.first_failure = self.first_failure or data["res"].get("msg")
