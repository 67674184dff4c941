"""The processes that stand between a server and whatever started it."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from .._host.processes import Process, age, all_processes, with_descendants

_SHELL = re.compile(r"(a|ba|da|z|k|c|tc|fi)?sh")
_WRAPPER = re.compile(
    r".+\.sh|env|sudo|su|runuser|gosu|timeout|time|flock|uv|uvx|conda|mamba|micromamba|poetry|pixi|pipenv"
    r"|pdm|hatch|make|just|setsid"
)
_MULTIPLEXER = re.compile(r"tmux.*|screen|dtach|abduco", re.IGNORECASE)
_INIT = re.compile(r"tini(-static)?|docker-init|podman-init|dumb-init|catatonit")
_LOG_SINK = re.compile(r"tee|cat|logger|ts|grep|sed|[gm]?awk|rotatelogs|cronolog|systemd-cat")
# What a script runs while it waits for a server, or watches one.
_IDLE = re.compile(r"sleep|tail|curl|wget|nc|date|pgrep")


@dataclass(frozen=True)
class Script:
    """What a shell was told to run: the text after -c, or else the name of a file."""

    word: str
    inline: bool


def is_named(process: Process, pattern: re.Pattern[str]) -> bool:
    names = [process.name, *(os.path.basename(word).lstrip("-") for word in process.argv()[:1])]
    return any(pattern.fullmatch(name) for name in names)


def is_shell(process: Process) -> bool:
    return is_named(process, _SHELL)


def is_multiplexer(process: Process) -> bool:
    return is_named(process, _MULTIPLEXER)


def script_in(argv: list[str]) -> Script | None:
    """Return None for a shell that takes its commands from standard input, as at a prompt."""
    words, inline = iter(argv[1:]), False
    for word in words:
        if not word.startswith(("-", "+")):
            return Script(word, inline)
        if word in ("--rcfile", "--init-file") or re.fullmatch(r"[-+]\w*[oO]", word):
            next(words, None)
        inline = inline or bool(re.fullmatch(r"-\w*c\w*", word))
    return None


def is_prompt(process: Process) -> bool:
    return is_shell(process) and script_in(process.argv()) is None


def is_log_sink(process: Process) -> bool:
    return is_named(process, _LOG_SINK)


def is_wrapper(process: Process) -> bool:
    return is_shell(process) or is_named(process, _WRAPPER)


def wrappers(server: Process) -> list[Process]:
    """Return the shells and the like that the server runs under, the nearest first."""
    return list(itertools.takewhile(is_wrapper, server.ancestors()))


def started_by(server: Process) -> Process | None:
    """Return the nearest ancestor that is no mere wrapper."""
    return Process.find([server, *wrappers(server)][-1].parent)


def unrelated_processes(server: Process, among: Iterable[Process]) -> list[Process]:
    """Return the processes that are neither the server's, nor its launchers, nor write its log."""
    launchers = itertools.takewhile(lambda each: is_wrapper(each) or is_multiplexer(each), server.ancestors())
    others = set(among) - with_descendants([server]) - set(launchers)
    return sorted((each for each in others if not is_log_sink(each) and not is_named(each, _IDLE)), key=age)


def lives_for(init: Process, server: Process) -> bool:
    """Say whether the first process of a container would end, and the container with it, if the server did."""
    chain = [server, *server.ancestors()]
    if init not in chain:
        return False
    return all(_waits_for(parent, child) for child, parent in zip(chain[: chain.index(init)], chain[1:]))


def _waits_for(parent: Process, child: Process) -> bool:
    children = [each for each in all_processes() if each.parent == parent.pid]
    if is_named(parent, _INIT):
        # The orphans that an init reaps are all younger than the program that it was given.
        return child == min(children, key=age, default=None)
    if not is_shell(parent):
        return is_wrapper(parent)
    if is_prompt(parent) or child.session != parent.session:
        return False
    # A script that has gone on to a later command left this one in the background.
    later = (each for each in children if each.session == parent.session and age(each) > age(child))
    return all(map(is_log_sink, later))
