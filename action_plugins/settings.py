from dataclasses import asdict, replace

from ..module_utils._core.errors import DeployError, did_you_mean, require_linux_controller
from ..module_utils._core.files import Json
from ..module_utils._core.memo import Memo
from ..module_utils._core.settings import Settings
from ..plugin_utils._actions.action import Action
from ..plugin_utils._controller import ansible_internals
from ..plugin_utils._controller.extent import Extent, extent_of
from ..plugin_utils._controller.host_run import HostRun
from ..plugin_utils._controller.settings import DECLARED, PREFIX, lookalikes, read_settings, settings_for_report
from ..plugin_utils._fleet.groups import members_by_group, place_in
from ..plugin_utils._fleet.identity import this_run
from ..plugin_utils._fleet.pattern import hosts_in, require_among

_PROBES = ("probe_prompts", "probe_max_tokens", "min_acceptance")


class ActionModule(Action):
    _requires_connection = False

    def work(self, arguments: Json, variables: Json) -> Json:
        operation = arguments["operation"]
        extent = self._extent(variables) if operation == "deploy" else Extent()
        settings, refusal = settings_for_report(self.value_of), extent.problem
        if not refusal and not extent.is_skipped:
            try:
                require_linux_controller()
                settings = read_settings(variables, self.value_of, operation)
                require_among(self.host, settings["hosts"], variables["groups"])
                settings["host_names"] = (
                    [settings["balancer_backend"]] if settings["balancer_backend"] else self._names()
                )
                settings |= self._group(settings, operation) if settings["model_group"] else {}
                self._check_delegate(settings["balancer_hooks"].get("delegate_to"), variables)
                settings["given"] = [name for name in _PROBES if self._is_given(name, settings[name], operation)]
                if operation in ("bench", "tune"):
                    self.prompts_in(settings["bench_prompts"], settings["bench_concurrency"])
            except DeployError as error:
                refusal = str(error)
            # Ansible shows a repeated warning once.
            for warning in lookalikes(variables):
                self._display.warning(warning)
        # Each play of a playbook may check the settings again.
        run = HostRun.of(self.host)
        run = run if run and run.settings.operation == operation and not extent.is_skipped else None
        stops_after = run.settings.stops_after if run and not extent.begins_here else extent.stops_after
        context = {"operation": operation, "stops_after": stops_after, "run": asdict(this_run())}
        checked = Settings.from_dict({"host_names": [], **settings, **context})
        replace(run or HostRun(checked), settings=checked, refusal=refusal, check_mode=self._task.check_mode).save(
            self.host
        )
        # A host that failed in an earlier play runs no task, but keeps its place in Ansible's batches.
        for host in set(variables["ansible_play_hosts_all"]) - set(variables["ansible_play_hosts"]):
            if not (earlier := HostRun.of(host)) or earlier.settings.operation != operation:
                HostRun(checked, failure="It had failed in an earlier play.").save(host)
        if refusal:
            raise DeployError(refusal)
        return {"settings": asdict(checked)}

    def _extent(self, variables: Json) -> Extent:
        """It is the same for every host, and a large playbook takes a while to go through."""

        def work_out() -> Json:
            return asdict(extent_of(list(ansible_internals.listed_tasks(self, variables))))

        memo = Memo(ansible_internals.run_folder() / "memo")
        return Extent(**memo.recall(["extent", ansible_internals.task_id(self)], work_out))

    def _group(self, settings: Json, operation: str) -> Json:
        """Every host's variables are read, so that is done once."""
        variables, name = self._variables, settings["model_group"]
        hosts = [*hosts_in(settings["hosts"], variables["groups"]), *variables["groups"]["all"]]
        groups = Memo(ansible_internals.run_folder() / "memo").recall(
            ["groups", ansible_internals.task_id(self)], lambda: members_by_group(variables["hostvars"], hosts)
        )
        return place_in(groups.get(name, []), self.host, variables["ansible_play_hosts_all"], name, operation)

    def _check_delegate(self, host: str | None, variables: Json) -> None:
        if host and host not in variables["hostvars"]:
            raise DeployError(
                f"dflash_balancer_hooks is delegated to {host}, which is no host of the inventory. Add it there, or "
                f"name localhost for the controller.{did_you_mean(host, variables['groups']['all'])}"
            )

    def _is_given(self, name: str, value: object, operation: str) -> bool:
        """A role's defaults look like any variable, but are not among the host's."""
        is_the_hosts = operation == "verify" and PREFIX + name in self._variables["hostvars"][self.host]
        return is_the_hosts or value != DECLARED[name].default

    def _names(self) -> list[str]:
        names = map(self.value_of, ("inventory_hostname", "inventory_hostname_short", "ansible_host"))
        return list(dict.fromkeys(str(name) for name in names if name))
