"""Running a cutover on a host, and picking up its result after the link or the module has died."""

import time
import uuid
from dataclasses import replace

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils._core.arguments import BatchHost, Caller
from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from ...module_utils._core.results import Outcome
from ...module_utils._core.serial import from_json, to_json
from ...module_utils._operations.delegated_hooks import HookCall
from ...module_utils._records.release import describe
from .._controller import ansible_internals
from .._controller.host_run import HostRun
from .action import Action

_RETRY_INTERVAL = 3
_MOST_CALLS = 4


class Switching(Action):
    module: str
    setting_options: tuple[str, ...] = ("drain_timeout", "start_timeout", "balancers")

    def outcome_in(self, result: Json) -> Outcome:
        return Outcome.from_result(result)

    def work(self, arguments: Json, variables: Json) -> Json:
        if (head := self.settings.head) and self.module != "remove":
            return Outcome("follows", changed=False, note=f"Its head, {head}, switches it.").as_result()
        if head and (run := HostRun.of(head)) and run.failure:
            raise DeployError(f"Its head, {head}, has failed, so nothing was removed here.")
        # A host that is dead from the start is reported at once.
        self._reach()
        batch = [from_json(BatchHost, each) for each in arguments.pop("batch", [])]
        caller = Caller(self.settings.run.name, uuid.uuid4().hex, batch=batch)
        is_delegated = self.settings.hooks_delegate and not self._task.check_mode
        return self._call_with_hooks(arguments, caller) if is_delegated else self._call_host(arguments, caller)

    def _call_with_hooks(self, arguments: Json, caller: Caller) -> Json:
        """Run each delegated hook that the host asks for. However its call ends, put back a host that serves."""
        so_far: Json = {}
        is_out = False
        try:
            while hook := (result := self._call_host(arguments, caller)).get("hook"):
                so_far, is_out = result["so_far"], hook == "take_out"
                self._run_hook(hook)
                caller = replace(caller, hooks_run=[*caller.hooks_run, hook])
        except DeployError as error:
            result = {"failed": True, "msg": f"{self.host}: {error} Nothing was {'stopped' if is_out else 'removed'}."}
            if not is_out:
                return {**so_far, **result, "result": "FAILED"}
        result = {**so_far, **result}
        if result.get("unreachable") or result.get("serving") == describe(None):
            return result
        try:
            answer = self.ask("hook_due", HookCall("put_back", is_out))
            if answer["due"]:
                self._run_hook("put_back")
                return {**result, "changed": True}
            if answer["owed"]:
                self.say(f"{self.host}: it stays out of its balancer until a run finds it serving.", color="yellow")
        except DeployError as error:
            problem = f"{self.host} is not back in service. {error} Mend that, and run again."
            return {**result, "failed": True, "msg": "\n".join(filter(None, (result.get("msg"), problem)))}
        return result

    def _run_hook(self, name: str) -> None:
        delegate = str(self.settings.hooks_delegate)
        try:
            with ansible_internals.delegated(self, delegate) as (there, variables):
                there.settings, there._variables = self.settings, variables
                there.ask("hook", HookCall(name))
        # Ansible would take a lost delegate for this host.
        except (AnsibleError, DeployError) as error:
            raise DeployError(f"On {delegate}, which runs the {name} hook: {str(error).rstrip('.')}.") from None
        if name == "put_back":
            self.ask("hook_done", HookCall(name))

    def _call_host(self, arguments: Json, caller: Caller) -> Json:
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
