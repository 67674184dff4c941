from __future__ import annotations

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller.settings import read_secret_settings
from ..plugin_utils._controller.supervisor_copy import supervisor_sources
from ..plugin_utils._reporting import plan


class ActionModule(Action):
    def work(self, arguments: Json, variables: Json) -> Json:
        steps, manager = arguments["steps"], arguments["service_manager"]
        problems = [step["problem"] for step in steps.values() if "problem" in step]
        result: Json = {}
        try:
            result = self.call(
                "release",
                settings=arguments["settings"],
                service_manager=manager,
                steps=plan.staged_from(steps),
                secret=read_secret_settings(self.value_of),
                supervisor=supervisor_sources() if manager == "supervisord" else {},
            )
        except DeployError as error:
            problems.append(str(error))
        problems += result.get("problems", [])
        if result and (self._task.check_mode or problems or not result["is_running"]):
            self.say(plan.render(self.host, steps, result, self._task.check_mode))
        if problems:
            raise DeployError(plan.listed(problems))
        return result
