"""Running a cutover on a host, and picking up its result after the link or the module has died."""

import time
import uuid
from dataclasses import replace

from ansible.errors import AnsibleConnectionFailure

from ...module_utils._core.arguments import BatchHost, Caller
from ...module_utils._core.files import Json
from ...module_utils._core.results import Outcome
from ...module_utils._core.serial import from_json, to_json
from .._controller import ansible_internals
from .action import Action

_RETRY_INTERVAL = 3
_MOST_CALLS = 4


class Switching(Action):
    module: str
    setting_options: tuple[str, ...] = ("drain_timeout", "start_timeout", "balancers")

    def outcome_in(self, result: Json) -> Outcome:
        return Outcome.from_result(result)

    def work(self, arguments: Json, variables: Json) -> Json:
        # A host that is dead from the start is reported at once.
        self._reach()
        batch = [from_json(BatchHost, each) for each in arguments.pop("batch", [])]
        caller = Caller(self.settings.run.name, uuid.uuid4().hex, batch=batch)
        result: Json = {}
        for call in range(_MOST_CALLS):
            try:
                asked = {**arguments, "caller": to_json(replace(caller, returning=call > 0))}
                with self.following_host():
                    result = self.execute(self.module, asked)
            except AnsibleConnectionFailure as error:
                result = {"unreachable": True, "msg": str(error)}
            # Only a module that gave no answer of its own has its raw output attached.
            if not result.get("unreachable") and "module_stdout" not in result:
                break
            self.say(f"{self.host}: contact is lost. The host carries on by itself.", color="yellow")
            self._wait_for_host(self.settings.confirm_timeout)
        return result

    def _reach(self) -> None:
        ansible_internals.run_as_login_user(self, "true")

    def _wait_for_host(self, timeout: int) -> None:
        deadline = time.monotonic() + timeout
        while True:
            try:
                return self._reach()
            except AnsibleConnectionFailure:
                if time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_INTERVAL)
