"""What every module does around its one call."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from . import payload
from .arguments import Caller
from .errors import DeployError, HookNeeded
from .files import Json
from .serial import from_json
from .settings import Settings
from .trust import narrow_path

SETTINGS_ARGUMENT = {"settings": {"type": "dict", "required": True}}
PROMPTS_ARGUMENT = {"prompts": {"type": "list"}}


class Module(AnsibleModule):
    """A module that keeps its arguments out of syslog and out of its result.

    `no_log` would do that too, but it also blanks every "1" or "true" that a dict of
    variables happens to hold, wherever that text appears.
    """

    def log(self, msg: str, log_args: Json | None = None) -> None:
        pass

    def exit_json(self, **result: Any) -> None:
        super().exit_json(**result, invocation={})

    def fail_json(self, msg: str, **result: Any) -> None:
        super().fail_json(msg, **result, invocation={})

    @property
    def settings(self) -> Settings:
        return Settings.from_dict(self.params["settings"])

    @property
    def api_key(self) -> str | None:
        return self.params["_api_key"] or None

    @property
    def caller(self) -> Caller:
        return from_json(Caller, self.params["caller"])


def _delete_own_file(module: Module) -> None:
    """Without pipelining, the arguments are in a file that would stay if the controller died."""
    for file in Path(module._tmpdir).glob("AnsiballZ_*") if module._tmpdir else ():
        with contextlib.suppress(OSError):
            file.unlink()


def run_module(arguments: Json, work: Callable[[Module], Json]) -> None:
    from_action = {"_payload": {"type": "dict"}, "_api_key": {"type": "str"}}
    module = Module(argument_spec={**arguments, **from_action}, supports_check_mode=True)
    payload.receive(module.params.pop("_payload") or {})
    if module.params.get("prompts"):
        _delete_own_file(module)
    if os.geteuid() == 0:
        # The guard and supervisord inherit both.
        os.umask(os.umask(0o077) | 0o022)
        hooks = (module.params.get("settings") or {}).get("balancer_hooks") or {}
        programs = [argv[0] for argv in hooks.values() if isinstance(argv, list)]
        narrow_path(["systemctl", "nvidia-smi", "docker", "podman", *programs])
    try:
        result = work(module)
    except HookNeeded as need:
        module.exit_json(hook=need.hook, so_far=need.so_far)
    except DeployError as error:
        module.fail_json(str(error))
    except PermissionError as error:
        module.fail_json(f"{error}. Set ansible_become: true, or a dflash_root that this user may write to.")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        module.fail_json(f"{error}. Make room, or set dflash_root to a larger disk." if full else str(error))
    else:
        (module.fail_json if result.pop("failed", False) else module.exit_json)(**result)
