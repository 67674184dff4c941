"""What systemd or supervisord runs to start a release of ours."""

import os
from typing import NoReturn

from .._host.processes import all_processes, kill_tree
from .._records.instance import Instance
from .._records.release import Release
from .._services.held import take_into_unit
from .._services.launcher import become, with_key_file
from .._services.own_container import launch_of
from .._services.own_unit import unit_of


def become_server(instance: Instance, release: Release) -> NoReturn:
    launch = launch_of(instance, with_key_file(instance, release))
    if release.runner == "supervisord":
        _kill_orphans()
    else:
        take_into_unit(instance, release, unit_of(instance))
    become(launch)


def _kill_orphans() -> None:
    """End the workers of a crashed server: supervisord loses them, and they keep the GPUs."""
    supervisord = os.getppid()
    if os.getsid(0) == supervisord:
        spared = (supervisord, os.getpid())
        kill_tree(each for each in all_processes() if each.session == supervisord and each.pid not in spared)
