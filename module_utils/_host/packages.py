"""The host's package manager. The controller does the installing, with Ansible's own modules."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence


def package_manager() -> str | None:
    return next(filter(shutil.which, ("apt-get", "dnf", "yum", "zypper")), None)


def usable_manager() -> str | None:
    return package_manager() if os.geteuid() == 0 else None


def how_to_install(packages: Sequence[str]) -> str:
    manager, names = package_manager(), " ".join(packages)
    if manager is None:
        return f"Install the package{'s' * (len(packages) > 1)} {names}."
    become = ", or set ansible_become: true to have it installed" if os.geteuid() != 0 else ""
    return f"Run `sudo {manager} install {names}` there{become}."
