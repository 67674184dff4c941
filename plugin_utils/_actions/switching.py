"""Running a cutover on a host, and picking up its result after the link or the module has died."""

from __future__ import annotations

import time
import uuid

from ansible.errors import AnsibleConnectionFailure

from ...module_utils._core.files import Json
from .action import Action

_RETRY_INTERVAL = 3
_MOST_CALLS = 4


class Switching(Action):
    module: str

    def work(self, arguments: Json, variables: Json) -> Json:
        # A host that is dead from the start is reported at once.
        self._reach()
        caller = {"name": arguments["settings"]["run"]["name"], "attempt": uuid.uuid4().hex}
        arguments = dict(arguments)
        caller["batch"] = arguments.pop("batch", [])
        result: Json = {}
        for call in range(_MOST_CALLS):
            try:
                asked = {**arguments, "caller": {**caller, "returning": call > 0}}
                with self.following_host(arguments["settings"]):
                    result = self._execute_module(self.module, asked, task_vars=variables)
            except AnsibleConnectionFailure as error:
                result = {"unreachable": True, "msg": str(error)}
            # Only a module that gave no answer of its own has its raw output attached.
            if not result.get("unreachable") and "module_stdout" not in result:
                break
            self.say(f"{self.host}: contact is lost. The host carries on by itself.", color="yellow")
            self._wait_for_host(arguments["settings"]["confirm_timeout"])
        return result

    def _reach(self) -> None:
        self._low_level_execute_command("true", sudoable=False)

    def _wait_for_host(self, timeout: int) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self._reach()
            except AnsibleConnectionFailure:
                if time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_INTERVAL)
