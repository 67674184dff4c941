"""The action of the modules that have none of their own. meta/runtime.yml lists them."""

from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller.host_run import HostRun


class ActionModule(Action):
    _supports_async = True

    def work(self, arguments: Json, variables: Json) -> Json:
        return self.execute(self._task.resolved_action.rpartition(".")[2], arguments)

    def note(self, run: HostRun, result: Json) -> None:
        run.reading = {
            name: result[name] for name in ("status", "logs", "releases", "history", "text") if name in result
        }
