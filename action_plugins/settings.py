from dataclasses import asdict, replace

from ..module_utils._core.errors import require_linux_controller
from ..module_utils._core.files import Json
from ..module_utils._core.settings import Settings
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller.host_run import HostRun
from ..plugin_utils._controller.settings import read_settings
from ..plugin_utils._fleet.identity import this_run


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        require_linux_controller()
        operation = arguments["operation"]
        settings = read_settings(variables, self.value_of, operation)
        tags = variables["ansible_run_tags"]
        stops_after = "cutover" if "all" in tags else "stage" if "stage" in tags else "weights"
        names = [settings["balancer_backend"]] if settings["balancer_backend"] else self._names()
        context = {"operation": operation, "stops_after": stops_after, "run": asdict(this_run()), "host_names": names}
        checked, run = Settings.from_dict({**settings, **context}), HostRun.of(self.host)
        # Each play of a playbook may check the settings again.
        is_continued = run and run.settings.operation == operation
        (replace(run, settings=checked) if run and is_continued else HostRun(checked)).save(self.host)
        # A host that failed in an earlier play runs no task, but keeps its place in Ansible's batches.
        for host in set(variables["ansible_play_hosts_all"]) - set(variables["ansible_play_hosts"]):
            if not (earlier := HostRun.of(host)) or earlier.settings.operation != operation:
                HostRun(checked, failure="It had failed in an earlier play.").save(host)
        return {"settings": asdict(checked)}

    def _names(self) -> list[str]:
        names = map(self.value_of, ("inventory_hostname", "inventory_hostname_short", "ansible_host"))
        return list(dict.fromkeys(str(name) for name in names if name))
