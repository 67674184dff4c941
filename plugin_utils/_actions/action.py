"""What every action plugin does around its one call."""

import abc
import contextlib
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError, AnsibleTemplateSyntaxError
from ansible.plugins.action import ActionBase

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from ...module_utils._core.results import Outcome
from ...module_utils._core.serial import to_json
from ...module_utils._core.settings import Settings
from .._controller import ansible_internals, libraries, progress
from .._controller.host_run import HostRun, Step, runs_of
from .._controller.prompts import read_prompts, sample
from .._controller.settings import SECRET_VARIABLES, checked, read_api_key
from .._fleet.groups import without_followers
from .._fleet.rollout import is_halted
from .._reporting import report
from .._reporting.summary import follower_row, host_row, refused_row

_REPORTED = ("deploy", "rollback", "remove", "stop", "start", "restart", "bench", "tune")
# No task names the key, so no output can show it.
_GIVEN_THE_KEY = ("rollback", "remove", "service", "status", "bench")


class Action(ActionBase):
    _supports_check_mode = True
    # In check mode such a step hands its problem to the plan, if one follows, which lists them all.
    is_staging_step = False
    # The settings that a task may also give as arguments, which then win.
    setting_options: tuple[str, ...] = ()

    @abc.abstractmethod
    def work(self, arguments: Json, variables: Json) -> Json: ...

    def note(self, run: HostRun, result: Json) -> None:
        """Add to the run's record whatever later tasks need of this one, which has not failed."""

    def outcome_in(self, result: Json) -> Outcome | None:
        return None

    def run(self, tmp: None = None, task_vars: Json | None = None) -> Json:
        super().run(tmp, task_vars)
        self._variables = task_vars or {}
        if self._requires_connection:
            progress.tell(self.host, step=self._task.name)
        began = time.time()
        try:
            result = self._result()
        # A task's timeout is no Exception.
        except BaseException as error:
            is_lost = isinstance(error, AnsibleConnectionFailure)
            self._record(began, {"failed": True, "unreachable": is_lost, "msg": str(error)})
            raise
        self._record(began, result)
        return result

    def _result(self) -> Json:
        may_hand_on = False
        try:
            # Ansible's own subclasses of int and list would fail exact type checks.
            arguments = json.loads(json.dumps(self._task.args, default=str))
            if "settings" in arguments:
                given = {name: checked(name, arguments.pop(name)) for name in self.setting_options if name in arguments}
                arguments["settings"].update(given)
                self.settings = Settings.from_dict(arguments["settings"])
                may_hand_on = self.is_staging_step and self.settings.stops_after in ("stage", "cutover")
            return {"changed": False, **self.work(arguments, self._variables)}
        except (DeployError, OSError) as error:
            if may_hand_on and self._task.check_mode:
                return {"changed": False, "problem": str(error)}
            return {"failed": True, "msg": f"{self.host}: {error}"}
        finally:
            if not self._task.async_val:
                ansible_internals.remove_remote_temporaries(self)

    def _record(self, began: float, result: Json) -> None:
        if not self._requires_connection or not (run := HostRun.of(self.host)):
            return
        run.unreachable = bool(result.get("unreachable"))
        failed = run.unreachable or bool(result.get("failed"))
        run.failure = str(result.get("msg")) if failed else None
        if (warning := result.get("permissions")) and warning != run.permissions:
            run.permissions = warning
            self._display.warning(f"{self.host}: {warning}")
        run.steps.append(Step(self._task.name, began, time.time(), failed, self.outcome_in(result)))
        if not failed and not result.get("problem"):
            self.note(run, result)
        run.save(self.host)
        if failed and not run.last_switch:
            self._report_if_none_is_left(run)

    def _report_if_none_is_left(self, run: HostRun) -> None:
        """Ansible runs no further play once every host is out, and for unreachable hosts not even an `always`."""
        chosen = self._variables["ansible_play_hosts_all"]
        # Ansible takes the hosts in order, so the last is the likeliest to be still at work.
        are_out = all(each.failure for each in filter(None, map(HostRun.of, reversed(chosen))))
        if are_out and (page := self.leave_report(runs_of(chosen))) and run.unreachable:
            self._display.display(f"Report: {page}")

    def rows_of(self, runs: Mapping[str, HostRun], is_refused: bool = False) -> dict[str, Json]:
        if is_refused:
            return {host: refused_row(run) for host, run in runs.items()}
        heads = without_followers(runs)
        chosen = len(self._variables["ansible_play_hosts_all"]) - (len(runs) - len(heads))
        halted = is_halted(runs[self.host].settings, heads.values(), chosen)
        rows = {host: host_row(run, halted, self._task.check_mode) for host, run in runs.items()}
        return {host: follower_row(run, rows[host], rows.get(str(run.settings.head))) for host, run in runs.items()}

    def leave_report(self, runs: Mapping[str, HostRun], is_refused: bool = False) -> str | None:
        """Return the page's path. A later report of the same deploy takes this one's place."""
        settings, rows = runs[self.host].settings, self.rows_of(runs, is_refused)
        is_idle = all(row["result"] == "skipped" for row in rows.values())
        if self._task.check_mode or is_idle or settings.operation not in _REPORTED:
            return None
        try:
            page = str(report.write(report.gather(settings, rows, runs), settings.report_dir))
        except OSError as error:
            self._display.warning(f"The report was not written: {error}. Set dflash_report_dir.")
            return None
        progress.tell(self.host, report=page)
        return page

    @property
    def host(self) -> str:
        return str(self._variables.get("inventory_hostname"))

    def say(self, text: str, color: str | None = None) -> None:
        """Show it at once. A warning would be held back until the task ends."""
        self._display.display(text, color=color)
        progress.tell(self.host, text=text, color=color)

    def following_host(self) -> contextlib.AbstractContextManager[None]:
        """Pass on what a long module is doing, if the command line is there to show it."""
        transport = self._connection.transport
        if not progress.is_wanted() or self._task.check_mode or transport not in ("ssh", "local"):
            return contextlib.nullcontext()
        shell = ansible_internals.ssh_command(self._connection) if transport == "ssh" else ["sh", "-c"]
        return progress.following(self.host, shell, self.settings)

    def on_controller(self, source: str) -> Path | None:
        folders = [".", self._variables.get("inventory_dir"), self._variables.get("playbook_dir")]
        candidates = (os.path.join(folder, os.path.expanduser(source)) for folder in folders if folder)
        return next((Path(os.path.abspath(path)) for path in candidates if os.path.lexists(path)), None)

    def prompts_in(self, source: str | None, concurrencies: list[str]) -> list[Json] | None:
        if not source:
            return None
        path = self.on_controller(source)
        # A pipe could be read only once.
        if path is None or not path.is_file():
            raise DeployError(f"{source} is not a file on the controller. Correct --prompts, or dflash_bench_prompts.")
        return sample(read_prompts(path), max(map(int, concurrencies)))

    def value_of(self, name: str) -> Any:
        try:
            return self._templar.template(self._variables.get(name))
        except AnsibleError as error:
            # Jinja quotes what it could not parse.
            is_hidden = name in SECRET_VARIABLES and isinstance(error, AnsibleTemplateSyntaxError)
            cause = "It is not a valid template. Mark it !unsafe" if is_hidden else " ".join(error.message.split())
            raise DeployError(f"{name} cannot be worked out. {cause.removesuffix('.')}.") from None

    def execute(self, module: str, arguments: Json) -> Json:
        """Run one of our modules on the host, and return whatever comes of it."""
        arguments = {**arguments, "_payload": libraries.payload()}
        if module in _GIVEN_THE_KEY:
            arguments["_api_key"] = read_api_key(self.value_of)
        is_async = bool(self._task.async_val)
        return dict(
            self._execute_module(f"dflash.deploy.{module}", arguments, task_vars=self._variables, wrap_async=is_async)
        )

    def call(self, module: str, **arguments: Any) -> Json:
        result = self.execute(module, {"settings": to_json(self.settings), **arguments})
        if result.get("failed"):
            raise DeployError(result.get("msg") or result.get("module_stderr"))
        return result

    def ask(self, step: str, request: object) -> Json:
        """Have the host do its part of this action. library/_step.py lists the steps."""
        return self.call("_step", step=step, request=to_json(request))
