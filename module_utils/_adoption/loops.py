"""The wrappers that would start a server again as soon as it was stopped."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import dataclass, replace

from .._core.errors import DeployError
from .._core.files import short_digest
from .._host.impersonation import as_user
from .._host.processes import Process, age, all_processes, with_descendants
from .._records.release import Launch
from .capture import capture_launch
from .launchers import launchers, script_of
from .process_tree import Script, is_shell, unrelated_processes
from .scripts import loops_in, path_of, text_of
from .titles import original_environment

_REPEATS = re.compile(r"(?m)^\s*(while\b|loop\b|for \w+ in (range|(itertools\.)?count)\()")
_CHANGES_FOLDER = re.compile(r"\b(cd|pushd|chdir)\b")


@dataclass(frozen=True)
class Loop:
    process: Process
    # What else runs under it, and must outlive it.
    others: list[Process]

    @property
    def mark(self) -> str:
        """A name for the record, so that a stop ends only what a survey has judged."""
        return short_digest([self.process.argv(), self.process.forked])


def loops_around(server: Process) -> list[Loop]:
    """Return them from the nearest outwards."""
    loops: list[Loop] = []
    chain = [server, *launchers(server)]
    for child, process in zip(chain, chain[1:]):
        others = unrelated_processes(server, with_descendants([process]) - set(chain))
        # One that has gone on to other work, or whose inner loop we have found, is not minding this server.
        moved_on = any(each.parent == process.pid and age(each) > age(child) for each in others)
        if moved_on or (others and loops):
            break
        with contextlib.suppress(OSError):
            if _respawns(process, alone=not others):
                loops.append(Loop(process, others))
    return loops


def _respawns(process: Process, alone: bool) -> bool:
    script = script_of(process)
    text = text_of(process, script) if script else None
    if not is_shell(process):
        return alone and bool(_REPEATS.search(text or ""))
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
    script = script_of(process)
    text = text_of(process, script) if script else None
    if not script or not text or (process.forked and not _is_whole_script(server, process, text)):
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


def _is_whole_script(server: Process, subshell: Process, text: str) -> bool:
    """Say whether a script has ended, and left nothing behind but this loop. Its jobs share its process group."""
    parent = Process.find(subshell.parent)
    if (parent and parent.argv() == subshell.argv()) or not loops_in(text) - {"for"}:
        return False
    group = {each for each in all_processes() if each.group == subshell.group}
    return not unrelated_processes(server, group - set(subshell.ancestors()))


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
