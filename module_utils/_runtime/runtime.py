"""A vLLM on the host, ours or the operator's. Only this class knows that it is a script in a Python environment."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import stamp
from .._core.memo import Memo
from .._core.trust import find_for_others
from .._host.accounts import Account
from .._host.commands import CommandError, run
from .._records.release import Launch

# Importing PyTorch from a cold network disk can take minutes.
IMPORT_TIMEOUT = 600
LONGEST_SCRIPT = 8192


@dataclass(frozen=True)
class Runtime:
    command: Path
    env: dict[str, str] = field(default_factory=dict, repr=False)
    account: Account = field(default_factory=Account.ours)

    @classmethod
    def named(cls, command: str) -> Runtime:
        found = find_for_others(os.path.expanduser(command))
        if found is None:
            raise DeployError(
                f"dflash_vllm_command, {command}, is not an executable file on the host. "
                "Give the full path of a vllm, or unset it to have one installed."
            )
        return cls(Path(os.path.abspath(found)))

    @classmethod
    def of(cls, launch: Launch) -> Runtime:
        """The runtime as this launch runs it, with the server's user and variables."""
        return cls(Path(launch.program), launch.env, launch.account)

    @property
    def is_present(self) -> bool:
        return os.path.exists(self.command)

    @property
    def python(self) -> str | None:
        """The Python of the environment that holds the command, where it lies in one."""
        python = self.command.resolve().with_name("python")
        return str(python) if python.exists() else None

    def identity(self) -> list[object]:
        """Return values that change whenever the runtime's answers may have."""
        return [str(self.command), stamp(self.command), self.account.uid, self.env]

    def version(self, memo: Memo) -> str | None:
        """Launching vLLM for this also shows a broken installation before the outage."""

        def ask() -> str | None:
            try:
                said = run([self.command, "--version"], env=self.env, account=self.account, timeout=IMPORT_TIMEOUT)
            except CommandError as error:
                raise DeployError(
                    f"vLLM does not run as {self.account.name}, the server's user. Mend that installation, "
                    f"or name another in dflash_vllm_command. {error}"
                ) from error
            return version_in(said)

        return memo.recall(["version", *self.identity()], ask)

    def launch(self, arguments: list[str], env: dict[str, str], cwd: str, account: Account) -> Launch:
        return Launch(str(self.command), [str(self.command), "serve", *arguments], env, cwd, account)

    def run_python(self, script: str, *arguments: str, env: dict[str, str], timeout: float) -> str:
        """Return what a script prints in vLLM's own interpreter, with `env` added. Raise CommandError if it fails."""
        python = self.interpreter
        if python is None:
            raise CommandError(f"{self.command} is not the script that pip installs for vLLM; a wrapper, perhaps.")
        try:
            return run([python, "-c", script, *arguments], env=self.env | env, account=self.account, timeout=timeout)
        except CommandError as error:
            raise CommandError(re.sub(r"^`.*?`", python, str(error))) from error

    def package_file(self, name: str) -> str:
        """Return the text of an installed source file, or "" where it is not certain which one vLLM would import."""
        if self.interpreter is None:
            return ""
        on_path = [Path(folder, name) for folder in self.env.get("PYTHONPATH", "").split(":") if folder]
        # Beside the command, not the interpreter: after `pip install --user` those differ.
        installed = {
            path.resolve() for path in self.command.resolve().parents[1].glob(f"lib*/python*/*-packages/{name}")
        }
        paths = [*on_path, *(installed if len(installed) == 1 else ())]
        return next((path.read_text(encoding="utf-8") for path in paths if os.access(path, os.R_OK)), "")

    @property
    def _script(self) -> str:
        with contextlib.suppress(OSError), self.command.open("rb") as file:
            return os.fsdecode(file.read(LONGEST_SCRIPT))
        return ""

    @property
    def interpreter_flags(self) -> list[str]:
        """Such as the -E that pipx writes."""
        return [word for word in _launcher_in(self._script) if word.startswith("-")]

    @property
    def interpreter(self) -> str | None:
        """The Python that runs vLLM's own entry script. Any other file may do anything, and gives None."""
        if (python := python_named_in(self._script)) is None:
            return None
        # A relocatable environment's script looks beside itself.
        if python.startswith("$(dirname"):
            return self.python
        return shutil.which(python, path=self.env.get("PATH"))


def version_in(said: str) -> str | None:
    version = re.search(r"^(?:vllm )?(\d+\.\d+\S*)$", said, re.MULTILINE | re.IGNORECASE)
    return version[1] if version else None


def _launcher_in(script: str) -> list[str]:
    # A path that is long or has a space cannot follow #!, so installers go through sh.
    launcher = re.match(r"#!(?:/bin/sh\n'''exec' )?(.+)", script)
    try:
        return shlex.split(launcher[1]) if launcher else []
    except ValueError:
        return []


def python_named_in(script: str) -> str | None:
    words = _launcher_in(script)
    if not words or "\nfrom vllm.entrypoints.cli.main import main\n" not in script:
        return None
    python = words[1] if words[0] == "/usr/bin/env" and words[1:] else words[0]
    return python if python.startswith("$(dirname") or Path(python).name.startswith("python") else None
