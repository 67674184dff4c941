from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller.host_run import runs_of
from ..plugin_utils._reporting import report
from ..plugin_utils._reporting.summary import host_row, render


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        runs = runs_of(variables["ansible_play_hosts_all"])
        rows = {host: host_row(run) for host, run in runs.items()}
        result: Json = {"hosts": rows, "text": render(rows), "report": None}
        if not self._task.check_mode:
            settings = runs[self.host].settings
            try:
                result["report"] = str(report.write(report.gather(settings, rows, runs), settings.report_dir))
                result["text"] += f"\n\nReport: {result['report']}"
            except OSError as error:
                self._display.warning(f"The report was not written: {error}. Set dflash_report_dir.")
        self._display.display(result["text"])
        return result
