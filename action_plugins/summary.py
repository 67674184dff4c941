from __future__ import annotations

from ..module_utils._core.files import Json
from ..plugin_utils._controller.action import Action
from ..plugin_utils._controller.summary import host_row, render


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        rows = {host: host_row(variables["hostvars"][host]) for host in variables["ansible_play_hosts_all"]}
        self._display.display(render(rows))
        return {"hosts": rows}
