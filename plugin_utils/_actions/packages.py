"""Installing the few system packages that a deploy needs, while the old server serves."""

from collections.abc import Sequence

from ansible.errors import AnsibleActionFail
from ansible.utils.display import Display

from ...module_utils._core.secrets import redact
from .._controller import ansible_internals
from .action import Action

# Ubuntu's needrestart would otherwise restart services after an install, the old server among them.
_UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "NEEDRESTART_MODE": "l"}
_APT = {"install_recommends": False, "fail_on_autoremove": True, "lock_timeout": 120, "update_cache_retries": 1}


def install(action: Action, manager: str, packages: Sequence[str], purpose: str) -> str | None:
    """Return what went wrong, if anything. In check mode this only says what it would do."""
    names, is_plan = " ".join(packages), action._task.check_mode
    if not is_plan and (failure := _install(action, manager, list(packages))):
        return (
            f"{names} is not installed on the host, and {manager} could not install it. Run `sudo {manager} install "
            f"{names}` there once it can reach a mirror, or copy the package there. {redact(failure)}"
        )
    Display().warning(f"{action.host}: {names} {'would be' if is_plan else 'was'} installed with {manager}, {purpose}.")
    return None


def _install(action: Action, manager: str, packages: list[str]) -> str | None:
    # The lists at hand come first, since one broken repository fails an update. A fresh image has none.
    is_apt = manager == "apt-get"
    for options in [{**_APT, "update_cache": update} for update in (False, True)] if is_apt else [{}]:
        if not _failure_of(action, "package", name=packages, state="present", **options):
            return None
    # That module has no backend for yum, zypper or RHEL 8's dnf, and apt's needs python3-apt from a mirror.
    careful = ["--no-install-recommends", "--no-remove"] if is_apt else []
    return _failure_of(action, "command", argv=[manager, "install", "-y", *careful, *packages])


def _failure_of(action: Action, builtin: str, **arguments: object) -> str | None:
    """Run one of Ansible's own actions on the host."""
    try:
        result = ansible_internals.builtin_action(action, builtin, arguments, _UNATTENDED).run(
            task_vars=action._variables
        )
    except AnsibleActionFail as error:
        return str(error)
    return str(result.get("stderr") or result.get("msg")) if result.get("failed") or result.get("rc") else None
