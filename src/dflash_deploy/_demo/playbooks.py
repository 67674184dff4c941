"""Running the collection's own playbooks against this machine."""

from __future__ import annotations

import os
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import ansible_runner
import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json

from .narration import Report

_ANSIBLE_SETTINGS = {
    "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false",
    "ANSIBLE_NOCOLOR": "true",
    "ANSIBLE_PIPELINING": "true",
}
_LINES_SHOWN = 15


def write_inventory(path: Path, settings: Json) -> None:
    connection = {
        "ansible_connection": "local",
        "ansible_python_interpreter": sys.executable,
        "ansible_become": False,
        # The default goes by the password file, where a container's user often has no home.
        "ansible_remote_tmp": str(path.with_name("tmp")),
    }
    group = {"hosts": {"localhost": connection}, "vars": settings}
    path.write_text(yaml.safe_dump({"gpu_hosts": group}, sort_keys=False))


def run_playbook(name: str, inventory: Path, on_start: Report, on_done: Report) -> Json:
    """Return the closing summary's rows, by host. The whole output is kept beside the inventory."""
    log_path = inventory.with_name(f"{name}.log")
    # Our own environment need not be active, and its ansible-playbook is the one that finds the collection.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    # ansible-runner saves the whole environment among its artifacts, so they are private and not kept.
    with log_path.open("w", buffering=1) as log, tempfile.TemporaryDirectory(dir=inventory.parent) as private:
        events = _Events(log, on_start, on_done)
        runner = ansible_runner.run(
            private_data_dir=private,
            playbook=f"dflash.deploy.{name}",
            inventory=str(inventory),
            envvars={**_ANSIBLE_SETTINGS, "PATH": path},
            event_handler=events.handle,
            # Given none, ansible-runner would take over SIGINT and SIGTERM for good.
            cancel_callback=lambda: False,
            quiet=True,
        )
    if runner.rc != 0 or not events.summary:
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
