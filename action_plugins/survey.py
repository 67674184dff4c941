import contextlib

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._core.results import StagedRelease
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller.host_run import HostRun
from ..plugin_utils._controller.inputs import digest_of_inputs
from ..plugin_utils._controller.settings import read_secret_settings


class ActionModule(Action):
    setting_options = ("replace",)

    def work(self, arguments: Json, variables: Json) -> Json:
        # A deploy begins here, and one playbook may hold several.
        if earlier := HostRun.of(self.host):
            HostRun(earlier.settings, check_mode=earlier.check_mode).save(self.host)
        may_end = arguments.get("may_end") and self.settings.stops_after == "cutover" and not self._task.check_mode
        secret = inputs = None
        # The step that needs a faulty input says what is wrong with it.
        with contextlib.suppress(DeployError, OSError):
            if may_end:
                secret = read_secret_settings(self.value_of)
                inputs = digest_of_inputs(self.settings, secret, self.on_controller)
        return self.call("survey", inputs=inputs, secret=secret if inputs else None)

    def note(self, run: HostRun, result: Json) -> None:
        run.hardware, run.inputs = result["hardware"], result.pop("inputs")
        if "plan" in result:
            notes, run.plan = result.pop("notes"), StagedRelease.from_result(result["plan"])
            run.config_fields, run.guessed = notes["config_fields"], notes["guessed"]
