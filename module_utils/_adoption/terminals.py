"""Finding the tmux or screen session that shows a server."""

from __future__ import annotations

import contextlib
import shutil

from .._core.errors import DeployError
from .._host.commands import run
from .._host.processes import Process, linked_path
from .._records.release import Terminal
from .launchers import launchers
from .process_tree import is_multiplexer
from .titles import original_environment


def terminal_of(server: Process, user_id: int) -> Terminal | None:
    """`user_id` is whom a new window would have to run. A job in the background needs no window."""
    if not any(each.group == each.foreground for each in (server, *launchers(server))):
        return None
    chain = [server, *server.ancestors()]
    for window, multiplexer in zip(chain, chain[1:]):
        if is_multiplexer(multiplexer):
            with contextlib.suppress(OSError, DeployError):
                return _session(multiplexer, window) if multiplexer.account().uid in (0, user_id) else None
            break
    return None


def _session(multiplexer: Process, window: Process) -> Terminal | None:
    env, owner = original_environment(window), window.account()
    if owner.uid != multiplexer.account().uid:
        owner = multiplexer.account()
    kind = "tmux" if multiplexer.name.startswith("tmux") else "screen"
    # A setgid screen hides its program even from its own user.
    program = linked_path(multiplexer.link("exe") or shutil.which(kind) or kind)
    if kind == "screen":
        name = env.get("STY", "").partition(".")[2]
        return Terminal(kind, program, env.get("SCREENDIR"), name, owner) if name else None
    socket = env.get("TMUX", "").rsplit(",", 2)[0]
    if not socket:
        return None
    panes = run([program, "-uS", socket, "list-panes", "-aF", "#{pane_pid} #{session_name}"], account=owner)
    names = dict(line.partition(" ")[::2] for line in panes.splitlines())
    return Terminal(kind, program, socket, names[str(window.pid)], owner) if str(window.pid) in names else None
