"""Running the real playbooks, and reading what an operator would read."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

REPO = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Run:
    status: int
    output: str

    def succeeded(self):
        assert self.status == 0, self.output
        return self

    def failed(self, *phrases):
        assert self.status != 0, self.output
        assert "Traceback" not in self.output.partition("From the log of")[0], self.output
        return self.says(*phrases)

    def says(self, *phrases):
        # Ansible folds long lines.
        text = " ".join(self.output.split())
        for phrase in phrases:
            assert phrase in text, f"{phrase!r} is not in:\n{self.output}"
        return self

    @property
    def errors(self):
        return self.output.count("[ERROR]")

    @property
    def changed(self):
        return sum(map(int, re.findall(r"changed=(\d+)", self.output.rpartition("PLAY RECAP")[2])))

    @property
    def summary(self):
        """The closing table, and all that follows it."""
        return self.output[self.output.rindex("\nHOST ") + 1 :]

    def row(self, host):
        """Return a host's line of the closing table, by column."""
        table = self.summary.splitlines()
        line = next(line for line in table if line.startswith(f"{host} "))
        return dict(zip(table[0].lower().split(), re.split(r"\s{2,}", line), strict=True))


class Controller:
    """An inventory, and the means to run playbooks against it. `hosts` and `group` may be edited."""

    # Tests add to every controller's environment. Benchmarks do not.
    shortcuts = MappingProxyType({})

    def __init__(self, folder, prefix=(), env=None):
        self.folder = folder
        self.hosts = {}
        self.group = {}
        # Hosts of the inventory that are not GPU hosts.
        self.others = {}
        homes = {"XDG_CACHE_HOME": str(folder / "controller-cache"), "XDG_STATE_HOME": str(folder / "controller-state")}
        self.env = {**homes, "HF_HUB_OFFLINE": "1", **(env or {})}
        self.prefix = prefix

    def write_inventory(self, name, **variables):
        group = {"hosts": self.hosts, "vars": {**self.group, **variables}}
        (self.folder / name).write_text(
            json.dumps({"gpu_hosts": group, "ungrouped": {"hosts": self.others}}, default=str)
        )
        return self.folder / name

    def start(self, playbook, *flags, output=subprocess.PIPE, **variables):
        inventory = self.write_inventory("inventory.json", **variables)
        command = [Path(sys.executable).with_name("ansible-playbook"), "-i", inventory, playbook, *flags]
        return subprocess.Popen(
            [*self.prefix, *command],
            cwd=REPO,
            env={**os.environ, "ANSIBLE_NOCOLOR": "1", **self.shortcuts, **self.env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, playbook, *flags, **variables):
        return finish(self.start(playbook, *flags, **variables))

    def deploy(self, *flags, **variables):
        return self.run("deploy.yml", *flags, **variables)

    def rollback(self, *flags, **variables):
        return self.run("rollback.yml", *flags, **variables)


def finish(process):
    output = process.communicate(timeout=1200)[0]
    return Run(process.returncode, output)


def own_playbook(controller, *plays):
    (controller.folder / "own.yml").write_text(json.dumps(plays))
    return controller.folder / "own.yml"


def roles(*names, **keywords):
    """Return the tasks that import these, each given as ROLE or ROLE/FILE."""
    options = (
        {"name": f"dflash.deploy.{name}", "tasks_from": entry or "main", "rolespec_validate": False}
        for name, _, entry in (each.partition("/") for each in names)
    )
    return [{"import_role": each, **keywords} for each in options]
