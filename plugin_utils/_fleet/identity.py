"""Naming this run of ansible-playbook, for the hosts' locks and history."""

import contextlib
import getpass
import os
import socket

from ...module_utils._core.arguments import Run
from ...module_utils._host.processes import Process, all_processes, boot_id


def _operator() -> str:
    user = str(os.getuid())
    # A container's user may have no name.
    with contextlib.suppress(KeyError, OSError):
        user = getpass.getuser()
    return f"{user}@{socket.gethostname()}"


def this_run() -> Run:
    """Call from an action plugin, whose parent is the playbook's process. Without /proc only the name is known."""
    playbook = Process.find(os.getppid())
    if playbook is None:
        return Run(_operator(), machine=None, process=[os.getppid()], living=[])
    machine = f"{boot_id()} {os.readlink('/proc/self/ns/pid')}"
    # Less this run's own workers, of which there is one for each fork.
    others = (each for each in all_processes() if each.name == playbook.name and each.parent != playbook.pid)
    return Run(_operator(), machine, playbook.identity, [each.identity for each in others])
