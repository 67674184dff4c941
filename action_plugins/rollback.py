from ..module_utils._core.files import Json
from ..plugin_utils._actions.switching import Switching
from ..plugin_utils._controller.host_run import HostRun


class ActionModule(Switching):
    module = "rollback"
    setting_options = (*Switching.setting_options, "rollback_to")

    def note(self, run: HostRun, result: Json) -> None:
        run.undone = bool(self._task.args.get("rollout_halted"))
