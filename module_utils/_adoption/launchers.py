"""The scripts that stand above a server, whether in a shell's language or another."""

from __future__ import annotations

import contextlib
import itertools
import os
import re

from .._host.ports import listening_addresses
from .._host.processes import Process
from .process_tree import Script, is_named, is_prompt, is_shell, is_wrapper, script_in
from .scripts import text_of

_INTERPRETER = re.compile(r"python[\d.]*t?|perl|ruby|node")
_ENGINE = re.compile(r"sglang|vllm", re.IGNORECASE)


def is_supervisord(process: Process) -> bool:
    words = [process.name, *map(os.path.basename, process.argv()[:5])]
    return any(re.fullmatch(r"(supervisor\.)?supervisord(\.py)?", word) for word in words)


def script_of(process: Process) -> Script | None:
    return script_in(process.argv()) if is_shell(process) or is_named(process, _INTERPRETER) else None


def _is_engine_script(process: Process) -> bool:
    """Tell someone's launch.py from a notebook or an agent that was merely asked to start a server."""
    script = script_of(process)
    if script is None or is_supervisord(process) or listening_addresses(process):
        return False
    with contextlib.suppress(OSError):
        text = text_of(process, script)
        return bool(text and _ENGINE.search(" ".join([text, *process.argv()])))
    return False


def launchers(server: Process) -> list[Process]:
    """Return them from the nearest outwards, up to a prompt. None of them is running us."""
    us = Process.find(os.getpid())
    ours = {us, *us.ancestors()} if us else set()

    def is_launcher(process: Process) -> bool:
        if process in ours or process.pid == 1 or (is_prompt(process) and not process.forked):
            return False
        return is_wrapper(process) or _is_engine_script(process)

    return list(itertools.takewhile(is_launcher, server.ancestors()))


def waiting_prompt(server: Process) -> Process | None:
    """Return the interactive shell that has the server in its foreground, and may be in a loop of its own."""
    job = [server, *launchers(server)][-1]
    shell = Process.find(job.parent)
    return shell if shell and is_prompt(shell) and shell.group != shell.foreground == job.group else None
