import functools
from collections.abc import Callable
from dataclasses import replace

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._core.ranks import GroupRequest, Joined, Lead
from ..module_utils._core.results import StagedRelease
from ..module_utils._core.serial import from_json, to_json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._actions.packages import install
from ..plugin_utils._controller import progress
from ..plugin_utils._controller.host_run import HostRun
from ..plugin_utils._controller.libraries import supervisor_sources
from ..plugin_utils._controller.settings import read_secret_settings
from ..plugin_utils._fleet.groups import request_of
from ..plugin_utils._reporting import plan


class ActionModule(Action):
    setting_options = ("listen", "port", "gpus", "concurrency")
    _lead_given: Lead | None = None
    _joined: Joined | None = None

    def note(self, run: HostRun, result: Json) -> None:
        if self._task.args.get("leads"):
            run.lead, run.deferred = self._lead_given, result["deferred"]
            return
        run.plan = None if result["deferred"] else StagedRelease.from_result(result)
        run.joined, run.deferred = self._joined, run.deferred or result["deferred"]

    def work(self, arguments: Json, variables: Json) -> Json:
        steps, manager = arguments["steps"], arguments["service_manager"]
        problems = [step["problem"] for step in steps.values() if "problem" in step]
        is_deferred = any(step.get("deferred") for step in steps.values())
        ask = functools.partial(
            self.call,
            "release",
            service_manager=manager,
            steps=to_json(plan.staged_from(steps, self.settings)),
            supervisor=supervisor_sources() if manager == "supervisord" else {},
        )
        if (run := HostRun.of(self.host)) and run.inputs:
            notes = {"config_fields": run.config_fields, "guessed": run.guessed}
            ask = functools.partial(ask, inputs=run.inputs, notes=notes)
        if arguments.get("leads"):
            return self._lead(ask, bool(problems), is_deferred)
        try:
            ask = functools.partial(ask, secret=read_secret_settings(self.value_of))
            if not self.settings.group_hosts:
                result = self._with_compilers(ask)
            elif not problems and not is_deferred and (request := request_of(self.settings)):
                result = self._as_rank(ask, request)
            else:
                return self._unplanned(problems)
        except DeployError as error:
            problems.append(str(error))
        else:
            staged = StagedRelease.from_result(result)
            # After an earlier step's problem, or without a model, the figures mean nothing.
            is_known = not problems and not any(step.get("deferred") for step in steps.values())
            text = plan.render(self.host, steps, staged, self._task.check_mode)
            problems += staged.problems
            if is_known and problems:
                # A run that is refused may have no summary. Ansible shows the message before the rest of a result.
                progress.tell(self.host, refused=plan.as_data(staged))
                progress.tell(self.host, text=text, color=None)
                return {"failed": True, "msg": f"{self.host}: {plan.listed(problems)}", "plan": text}
            if is_known and (self._task.check_mode or staged.changes or staged.restart != "no"):
                self.say(text)
        if problems:
            raise DeployError(plan.listed(problems))
        return {**result, "deferred": is_deferred}

    def _lead(self, ask: Callable[..., Json], has_problems: bool, is_deferred: bool) -> Json:
        """The head's second turn tells any problems."""
        if not has_problems and not is_deferred:
            self._lead_given = from_json(Lead, ask(group={}, secret=read_secret_settings(self.value_of))["lead"])
        return {"deferred": is_deferred}

    def _as_rank(self, ask: Callable[..., Json], request: GroupRequest) -> Json:
        result = self._with_compilers(functools.partial(ask, group=to_json(request)))
        if told := result.pop("joined", None):
            joined = from_json(Joined, told)
            self._joined = replace(joined, follower=replace(joined.follower, key=request.offered_key))
        return result

    def _unplanned(self, problems: list[str]) -> Json:
        if problems:
            return {"failed": True, "msg": f"{self.host}: {plan.listed(problems)}"}
        return {"deferred": True}

    def _with_compilers(self, ask: Callable[..., Json]) -> Json:
        """Install those that the host asks for, unless the deploy is refused anyway, and have them tried."""
        result = ask(may_install=True)
        first = StagedRelease.from_result(result)
        if not first.packages or not first.installer or (first.problems and not self._task.check_mode):
            return result
        failure = install(self, first.installer, first.packages, "since vLLM compiles kernels as it starts")
        if self._task.check_mode:
            return {
                **result,
                "changed": True,
                "postponed": [*first.postponed, "the compilers, once they are installed"],
            }
        # The host decides whether it can do without.
        result = ask(may_install=False)
        if failure:
            result["problems" if result["problems"] else "cautions"].append(failure)
        return {**result, "changed": True}
