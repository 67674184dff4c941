from dataclasses import replace
from pathlib import Path

from ansible.errors import AnsibleError

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._core.memo import Memo, sha256_of
from ..plugin_utils._actions.delivery import DeliveringAction
from ..plugin_utils._controller import ansible_internals
from ..plugin_utils._controller.host_run import HostRun
from ..plugin_utils._fleet.rollout import compiled_alike

_COST = "which costs only time"


class ActionModule(DeliveringAction):
    is_staging_step = False

    def work(self, arguments: Json, variables: Json) -> Json:
        source = compiled_alike(self.host, variables["ansible_play_hosts_all"])
        if source is None or self._task.check_mode:
            return {"changed": source is not None, "source": source}
        # The first host to ask fetches them, and the others wait for that.
        path = Memo(ansible_internals.run_folder() / "memo").recall(["caches", source], lambda: self._fetch(source))
        try:
            if path and self.deliver("receive_caches", {arguments["release"]: Path(path)}, "Caches", "").changed:
                return {"changed": True, "source": source}
        except (DeployError, OSError) as error:
            self._display.warning(f"{self.host} did not get the compile caches of {source}, {_COST}. {error}")
        return {"source": None}

    def _fetch(self, source: str) -> str | None:
        run = HostRun.of(source)
        assert run is not None
        try:
            with ansible_internals.delegated(self, source) as (there, variables):
                there.settings, there._variables = run.settings, variables
                return ActionModule._collect(there)
        # Ansible would take a lost source for this host.
        except (AnsibleError, DeployError, OSError) as error:
            self._display.warning(f"The compile caches of {source} were not fetched, {_COST}. {error}")
            return None

    def _collect(self) -> str | None:
        nothing = self.delivery_of({})
        if (remote := self.ask("pack_caches", nothing)["path"]) is None:
            return None
        local = ansible_internals.run_folder() / Path(remote).name
        try:
            self._connection.fetch_file(remote, str(local))
            if sha256_of(local) != local.name:
                raise DeployError("They arrived with the wrong SHA-256 checksum.")
        except BaseException:
            # They may have filled the disk that the rest of this run needs.
            local.unlink(missing_ok=True)
            raise
        finally:
            self.ask("discard_caches", replace(nothing, sizes={local.name: 0}))
        return str(local)
