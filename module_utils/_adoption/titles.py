"""Seeing through a process title that has been rewritten."""

from __future__ import annotations

import contextlib
import functools
import re

from .._core.errors import DeployError
from .._engines.recognise import ServerCommand, is_python, recognise
from .._host import python_memory
from .._host.ports import listening_addresses
from .._host.processes import Process, linked_path

_ENGINE_TITLE = re.compile(r"sglang|vllm", re.IGNORECASE)
_NO_SERVERS_TITLE = re.compile(r"::.*(schedul|token|engine|worker|control|coordinat|router)", re.IGNORECASE)


def _runs_python(process: Process) -> bool:
    return is_python(linked_path(process.link("exe") or ""))


def command_in(argv: list[str]) -> ServerCommand | None:
    """A link or `exec -a` may have changed the first word."""
    return recognise(["python", *argv[1:]])


def _may_hide_a_server(process: Process) -> bool:
    """Keep out of the memory of processes that have nothing to do with us."""
    title = [word for word in process.argv() if word.strip()]
    if len(title) != 1 or not _runs_python(process):
        return False
    parent = Process.find(process.parent)
    if parent and server_command(parent):
        return False
    # A forked worker remembers its server's arguments, even as an orphan.
    return bool((_ENGINE_TITLE.search(title[0]) and not process.forked) or listening_addresses(process))


@functools.cache
def _recovered_argv(process: Process) -> list[str] | None:
    with contextlib.suppress(OSError):
        return next(filter(command_in, python_memory.argument_lists(process)), None)
    return None


def original_argv(process: Process) -> list[str]:
    return (_may_hide_a_server(process) and _recovered_argv(process)) or process.argv()


def original_environment(process: Process) -> dict[str, str]:
    # setproctitle spills over into the environment, and clears it.
    first = (process.folder / "environ").read_bytes().partition(b"\0")[0]
    if not re.match(rb"[^=\s]+=", first) and original_argv(process) != process.argv():
        if env := python_memory.environment(process):
            return env
        raise DeployError(
            f"{process} has rewritten its title, and its environment was not found in its memory. Start it with "
            "SPT_NOENV=1, or stop it yourself and set dflash_replace to nothing."
        )
    return process.environment()


def server_command(process: Process) -> ServerCommand | None:
    argv = original_argv(process)
    command = command_in(argv)
    return command if command and (is_python(argv[0]) or _runs_python(process)) else None


def is_unreadable_server(process: Process) -> bool:
    """Say whether only its title tells of a server. Another user's sockets are hidden from us too."""
    title = [word for word in process.argv() if word.strip()]
    if len(title) != 1 or not _ENGINE_TITLE.match(title[0]) or _NO_SERVERS_TITLE.search(title[0]):
        return False
    hidden = process.link("exe") is None
    return hidden or (_runs_python(process) and bool(listening_addresses(process)) and not server_command(process))
