"""Starting a server in a new window of tmux or screen. No keys are sent: someone may be using the old window."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path

from .._core.errors import DeployError
from .._host.commands import CommandError, run
from .._host.impersonation import as_user
from .._host.processes import Process
from .._records.release import Launch, Terminal
from .handover import hand_over

# For later windows, should the session have to be made again. The server's keys are not among these.
_SESSION_VARIABLES = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|LC_.*|TMUX_TMPDIR")


def start_in_window(terminal: Terminal, launch: Launch, agent: Path) -> int | None:
    """Return its process id, or None if there is no window to be had."""
    python = os.path.realpath(sys.executable)
    if not terminal.owner.may(os.X_OK, python) or not terminal.owner.may(os.R_OK, agent):
        return None
    env = {name: value for name, value in launch.env.items() if _SESSION_VARIABLES.fullmatch(name)}
    open_window = _open_in_tmux if terminal.kind == "tmux" else _open_in_screen
    receiver = [python, "-I", str(agent), "receive"]
    with contextlib.suppress(OSError, DeployError):
        return hand_over(launch, lambda address: open_window(terminal, [*receiver, address], env))
    return None


def _open_in_tmux(terminal: Terminal, command: list[str], env: dict[str, str]) -> None:
    socket = str(terminal.place)

    def tmux(*words: str) -> None:
        # A word that ends in a semicolon would end the command.
        escaped = [re.sub(r";$", r"\\;", word) for word in words]
        run([terminal.program, "-uS", socket, *escaped], env=env, account=terminal.owner)

    try:
        tmux("new-window", "-t", f"={terminal.session}:", "--", *command)
    except CommandError:
        # A reboot empties /tmp.
        as_user(terminal.owner, lambda: os.makedirs(os.path.dirname(socket), mode=0o700, exist_ok=True))
        tmux("new-session", "-d", "-s", terminal.session.replace("#", "##"), "--", *command)


def _open_in_screen(terminal: Terminal, command: list[str], env: dict[str, str]) -> None:
    env = {**env, "SCREENDIR": terminal.place} if terminal.place else env
    if session := _screen_session(terminal):
        # Unlike -X, this passes the words on without expanding them.
        with contextlib.suppress(CommandError):
            run([terminal.program, *command], env={**env, "STY": session}, account=terminal.owner)
            return
    run([terminal.program, "-dmS", terminal.session, *command], env=env, account=terminal.owner)


def _screen_session(terminal: Terminal) -> str | None:
    """Return the PID.NAME of a living session."""
    sockets = Path("/proc/thread-self/net/unix").read_text(errors="replace")
    for match in re.finditer(rf"(?m)/((\d+)\.{re.escape(terminal.session)})$", sockets):
        process = Process.find(int(match[2]))
        if process and process.account().uid == terminal.owner.uid:
            return match[1]
    return None
