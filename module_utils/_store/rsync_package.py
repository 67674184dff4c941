"""Getting rsync onto a bare host."""

from __future__ import annotations

import os
import shutil

from .._core.errors import DeployError
from .._host.commands import CommandError, run

_OPTIONS = {
    "apt-get": ["--yes", "--no-install-recommends", "--no-remove", "-o", "DPkg::Lock::Timeout=120"],
    "dnf": ["--assumeyes"],
    "yum": ["--assumeyes"],
    "zypper": ["--no-confirm"],
}
_APT_GIVES_UP_SOON = ["-o", "Acquire::Retries=0", "-o", "Acquire::http::Timeout=15"]
# Ubuntu's needrestart would otherwise restart services after an install, the old server among them.
_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "NEEDRESTART_MODE": "l"}


def provide_rsync(check_mode: bool) -> list[str]:
    """Install rsync if it is missing, and return what the operator should be told of that."""
    if shutil.which("rsync"):
        return []
    manager = next(filter(shutil.which, _OPTIONS), None)
    advice = f"Run `sudo {manager} install rsync` there" if manager else "Install the package rsync"
    if manager is None or os.geteuid() != 0:
        otherwise = ", or set ansible_become: true to have it installed" if manager else ""
        raise DeployError(f"rsync is not installed on the host. {advice}{otherwise}.")
    if not check_mode:
        try:
            _install(manager)
        except CommandError as error:
            raise DeployError(
                f"rsync is not installed on the host, and {manager} could not install it. {advice} once it can reach "
                f"a mirror, or copy the package there. {error}"
            ) from error
    return [f"rsync {'would be' if check_mode else 'was'} installed with {manager}, to receive files."]


def _install(manager: str) -> None:
    def call(*words: str) -> None:
        # No timeout: a package manager that is killed leaves its database half written.
        extra = _APT_GIVES_UP_SOON if manager == "apt-get" else []
        run([manager, *words, *extra], env={**os.environ, **_UNATTENDED}, timeout=None)

    try:
        call("install", "rsync", *_OPTIONS[manager])
    except CommandError:
        if manager != "apt-get":
            raise
        # A fresh image has no package lists, or stale ones.
        call("update")
        call("install", "rsync", *_OPTIONS[manager])
