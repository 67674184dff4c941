from __future__ import annotations

from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action
from ..plugin_utils._reporting.overview import host_entry, render
from ..plugin_utils._reporting.scrape_targets import update_targets


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        subject, hostvars = arguments["of"], variables["hostvars"]
        hosts = {name: host_entry(hostvars[name]["__dflash_read"]) for name in variables["ansible_play_hosts_all"]}
        if subject == "prometheus":
            result = update_targets(hosts, hostvars, variables["groups"]["gpu_hosts"], self._task.check_mode)
        else:
            result = {"hosts": hosts, "text": render(subject, hosts)}
        self._display.display(result["text"])
        return result
