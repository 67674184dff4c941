"""The wrappers that would start a server again as soon as it was stopped."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from dataclasses import dataclass, replace

from .._core.errors import DeployError
from .._host.impersonation import as_user
from .._host.ports import listening_addresses
from .._host.processes import Process, all_processes, with_descendants
from .._releases.release import Launch
from .capture import capture_launch
from .lineage import Script, age, is_named, is_prompt, is_shell, is_wrapper, script_in, strangers
from .scripts import loops_in, path_of, text_of
from .titles import original_environment

_INTERPRETER = re.compile(r"python[\d.]*t?|perl|ruby|node")
_CHANGES_FOLDER = re.compile(r"\b(cd|pushd|chdir)\b")


@dataclass(frozen=True)
class Loop:
    process: Process
    # What else runs under it, and must outlive it.
    others: list[Process]


def launchers(server: Process) -> list[Process]:
    """Return the scripts and the like above a server, the nearest first. None of them is running us."""
    us = Process.find(os.getpid())
    ours = {us, *us.ancestors()} if us else set()

    def is_launcher(process: Process) -> bool:
        if process in ours or process.pid == 1 or (is_prompt(process) and not process.forked):
            return False
        return is_wrapper(process) or is_named(process, _INTERPRETER)

    return list(itertools.takewhile(is_launcher, server.ancestors()))


def loops_around(server: Process) -> list[Loop]:
    """Return them from the nearest outwards."""
    loops: list[Loop] = []
    chain = [server, *launchers(server)]
    for child, process in zip(chain, chain[1:]):
        others = strangers(server, with_descendants([process]) - set(chain))
        # One that has gone on to other work, or whose inner loop we have found, is not minding this server.
        if others and (loops or age(others[-1]) > age(child)):
            break
        with contextlib.suppress(OSError):
            if _respawns(process, alone=not others):
                loops.append(Loop(process, others))
    return loops


def _script_of(process: Process) -> Script | None:
    return script_in(process.argv()) if is_shell(process) or is_named(process, _INTERPRETER) else None


def _respawns(process: Process, alone: bool) -> bool:
    script = _script_of(process)
    text = text_of(process, script) if script else None
    if not is_shell(process):
        names_engine = re.search(r"sglang|vllm", " ".join([text or "", *process.argv()]), re.IGNORECASE)
        repeats = re.search(r"(?m)^\s*(while|for|loop)\b", text or "")
        return bool(alone and names_engine and repeats) and not listening_addresses(process)
    if text is None:
        # A subshell of a prompt, for one. Ending it costs nothing, since it has only the server.
        return alone
    # A `for` loop that has other children is starting one server for each GPU.
    return bool(loops_in(text) - (set() if alone else {"for"}))


def capture_loop(server: Process, loops: list[Loop]) -> Launch | None:
    """Return how to start the outermost loop again, unless its text is lost or would start other things too."""
    if not loops or loops[-1].others:
        return None
    process = loops[-1].process
    script = _script_of(process)
    text = text_of(process, script) if script else None
    if not script or not text or (process.forked and _has_siblings(server, process)):
        return None
    path = None if script.inline else path_of(process, script)
    if path and not as_user(process.account(), lambda: os.path.exists(path)):
        raise DeployError(
            f"The server could not be started again: its script {path} is gone. Put it back first, "
            "or give up the way back: stop it yourself, and set dflash_replace to nothing."
        )
    launch = capture_launch(process)
    if not _CHANGES_FOLDER.search(text):
        return launch
    return replace(launch, cwd=_first_folder(launch, original_environment(server), script, path))


def _has_siblings(server: Process, subshell: Process) -> bool:
    """A script's background jobs share its process group, even after it has ended."""
    group = [each for each in all_processes() if each.group == subshell.group]
    return bool(strangers(server, set(group) - set(subshell.ancestors())))


def _first_folder(loop: Launch, server_env: dict[str, str], script: Script, path: str | None) -> str:
    """Work out where a script was started that has changed folder since."""
    name = os.path.normpath(script.word)
    by_name = path.removesuffix(name) if path and path.endswith(f"/{name}") else None
    left = server_env.get("OLDPWD") if server_env.get("OLDPWD") != loop.env.get("OLDPWD") else None
    # PWD is right only if a shell started it.
    by_shell = loop.env.get("PWD") if "_" in loop.env else None
    folders = [os.path.normpath(each) for each in (by_name, by_shell, left, loop.env.get("PWD")) if each]
    wanted = "." if script.inline else script.word

    def fits(folder: str) -> bool:
        return os.path.isdir(folder) and os.path.exists(os.path.join(folder, wanted))

    return as_user(loop.account, lambda: next(filter(fits, folders), loop.cwd))


def waiting_prompt(server: Process) -> Process | None:
    """Return the interactive shell that has the server in its foreground, and may be in a loop of its own."""
    chain = [server, *launchers(server)]
    shell = Process.find(chain[-1].parent)
    if shell and is_prompt(shell) and shell.group != shell.foreground == chain[-1].group:
        return shell
    return None
