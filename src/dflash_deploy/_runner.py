"""Running one of the collection's playbooks on ansible-runner, with no secret left in its artifacts."""

from __future__ import annotations

import os
import shlex
import shutil
import sysconfig
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import ansible_runner

from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import ansible_internals

# What a checkout's ansible.cfg says, for a user who has no such file.
TUNING = {
    "ANSIBLE_PYTHON_INTERPRETER": "auto_silent",
    "ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml",
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": "false",
    "ANSIBLE_FORKS": "20",
    "ANSIBLE_PIPELINING": "true",
    "ANSIBLE_SSH_ARGS": "-o ControlMaster=auto -o ControlPersist=60s -o ServerAliveInterval=15",
}
_MEMORY = "/dev/shm"
_ALWAYS = {
    # ansible-runner would turn it off.
    "ANSIBLE_HOST_KEY_CHECKING": "true",
    # The command reads Ansible's events and errors, so the user's own config must not change their form or order.
    "ANSIBLE_STDOUT_CALLBACK": "default",
    "ANSIBLE_NOCOLOR": "true",
    "ANSIBLE_FORCE_COLOR": "false",
    "ANSIBLE_VERBOSITY": "0",
    "ANSIBLE_DEBUG": "false",
    "ANSIBLE_DISPLAY_TRACEBACK": "never",
    "ANSIBLE_STRATEGY": "linear",
    # Its prompt would be on a terminal that nobody sees.
    "ANSIBLE_ENABLE_TASK_DEBUGGER": "false",
}
# Nobody sees the terminal that the playbook gets, so a question there would wait for ever.
_UNANSWERABLE = {r"continue connecting \(yes/no.*\? *$": "no", r"(passphrase|PIN) for .*: *$": ""}


@dataclass(frozen=True)
class Playbook:
    name: str
    options: Sequence[str] = ()
    # YAML, JSON or @FILE for -e. They stay off the command line, and are in a file only until Ansible has read them.
    variables: Sequence[str] = ()
    inventory: str | None = None
    # Replies, by a pattern for the question.
    answers: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)

    def run(self, on_event: Callable[[Json], None], on_idle: Callable[[], bool] = lambda: False) -> int:
        """Return the exit status. `on_idle` is called a few times a second, and kills the run by returning True."""
        memory = _MEMORY if os.access(_MEMORY, os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix="dflash-") as name, tempfile.TemporaryDirectory(dir=memory) as secret:
            private = Path(name)
            words = [*self.options, *(f"--extra-vars={_saved(document, secret)}" for document in self.variables)]
            if self.inventory:
                (private / "hosts.yml").write_text(self.inventory)
                words.append(f"--inventory={private}/hosts.yml")

            def handle(event: Json) -> bool:
                """Return whether to save the event."""
                if event["event"] == "playbook_on_play_start":
                    shutil.rmtree(secret, ignore_errors=True)
                on_event(event)
                return False

            # ansible-runner writes the whole environment to this file, whatever it is told, and changes its mode.
            (private / "artifacts/run").mkdir(parents=True)
            (private / "artifacts/run/command").symlink_to(Path(secret, "command"))
            (private / "env").mkdir()
            (private / "env/settings").write_text("{pexpect_timeout: 0.2, suppress_output_file: true}")
            runner = ansible_runner.run(
                private_data_dir=str(private),
                ident="run",
                project_dir=os.getcwd(),
                playbook=f"dflash.deploy.{self.name}",
                cmdline=shlex.join(words),
                envvars=self._environment(),
                passwords={**_UNANSWERABLE, **self.answers},
                suppress_env_files=True,
                event_handler=handle,
                # Given none, ansible-runner would take over SIGINT and SIGTERM for good.
                cancel_callback=on_idle,
                quiet=True,
            )
        return int(runner.rc)

    def _environment(self) -> dict[str, str]:
        defaults = {} if ansible_internals.has_config_file() else TUNING
        tuning = {name: os.environ.get(name, each) for name, each in defaults.items()}
        # Our own environment need not be active, and its ansible-playbook is the one that finds the collection.
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
        return {**tuning, **_ALWAYS, "PATH": path, **self.env}


def _saved(document: str, folder: str) -> str:
    if document.startswith("@"):
        return document
    descriptor, path = tempfile.mkstemp(dir=folder)
    with open(descriptor, "w", errors="surrogateescape") as file:
        file.write(document)
    return f"@{path}"
