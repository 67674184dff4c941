from __future__ import annotations

from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._reporting import report
from ..plugin_utils._reporting.summary import host_row, render


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        hostvars = variables["hostvars"]
        rows = {host: host_row(hostvars[host]) for host in variables["ansible_play_hosts_all"]}
        result: Json = {"hosts": rows, "text": render(rows), "report": None}
        if not self._task.check_mode:
            settings = variables["__dflash"]
            try:
                result["report"] = str(report.write(report.gather(settings, rows, hostvars), settings["report_dir"]))
                result["text"] += f"\n\nReport: {result['report']}"
            except OSError as error:
                self._display.warning(f"The report was not written: {error}. Set dflash_report_dir.")
        self._display.display(result["text"])
        return result
