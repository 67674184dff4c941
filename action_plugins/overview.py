from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller.host_run import runs_of
from ..plugin_utils._reporting.overview import host_entry, render
from ..plugin_utils._reporting.scrape_targets import update_targets


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        subject, runs = arguments["of"], runs_of(variables["ansible_play_hosts_all"])
        if subject == "prometheus":
            result = update_targets(
                runs, variables["hostvars"], variables["groups"]["gpu_hosts"], self._task.check_mode
            )
        else:
            result = {"hosts": {name: host_entry(run) for name, run in runs.items()}, "text": render(subject, runs)}
        self._display.display(result["text"])
        return result
