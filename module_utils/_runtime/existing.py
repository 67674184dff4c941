"""A vLLM that is on the host: the operator's own, or one that we installed."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import stamp
from .._core.memo import Memo
from .._host.commands import CommandError, run
from .._records.release import Launch

# Importing PyTorch from a cold network disk can take minutes.
_IMPORT_TIMEOUT = 600
_LONGEST_SCRIPT = 8192


def find_command(command: str) -> Path:
    found = shutil.which(os.path.expanduser(command))
    if found is None:
        raise DeployError(
            f"dflash_vllm_command, {command}, is not an executable file on the host. "
            "Give the full path of a vllm, or unset it to have one installed."
        )
    return Path(os.path.abspath(found))


def interpreter_of(command: Path) -> str | None:
    """Return the Python of the environment that holds this vllm, where it lies in one."""
    python = command.resolve().with_name("python")
    return str(python) if python.exists() else None


def interpreter_named_by(command: Path, env: Mapping[str, str]) -> str | None:
    """Return the Python that runs vLLM's own entry script. Any other file may do anything, and gives None."""
    try:
        with command.open(errors="replace") as file:
            script = file.read(_LONGEST_SCRIPT)
        # A path that is long or has a space cannot follow #!, so installers go through sh.
        launcher = re.match(r"#!(?:/bin/sh\n'''exec' )?(.+)", script)
        words = shlex.split(launcher[1]) if launcher else []
    except (OSError, ValueError):
        return None
    if not words or "\nfrom vllm.entrypoints.cli.main import main\n" not in script:
        return None
    python = words[1] if words[0] == "/usr/bin/env" and words[1:] else words[0]
    # A relocatable environment's script looks beside itself.
    if python.startswith("$(dirname"):
        return interpreter_of(command)
    return shutil.which(python, path=env.get("PATH")) if Path(python).name.startswith("python") else None


def version_of(launch: Launch, memo: Memo) -> str | None:
    """Run vLLM as the server will be run, which shows a broken installation before the outage."""

    def ask() -> str | None:
        try:
            said = run([launch.program, "--version"], env=launch.env, account=launch.account, timeout=_IMPORT_TIMEOUT)
        except CommandError as error:
            raise DeployError(
                f"vLLM does not run as {launch.account.name}, the server's user. Mend that installation, "
                f"or name another in dflash_vllm_command. {error}"
            ) from error
        version = re.search(r"^(?:vllm )?(\d+\.\d+\S*)$", said, re.MULTILINE | re.IGNORECASE)
        return version[1] if version else None

    return memo.recall(["version", launch.program, stamp(Path(launch.program)), launch.account.uid, launch.env], ask)
