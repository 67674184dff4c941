from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._core.serial import from_json
from ..module_utils._core.transfer import Located, Model, Receipt, Wanted
from ..module_utils._models.hub_cache import looks_like_hub_id
from ..module_utils._models.model import Target
from ..module_utils._models.shards import read_tensors
from ..module_utils._operations.locate import checked_drafter, describe
from ..plugin_utils._actions.delivery import DeliveringAction
from ..plugin_utils._controller import ansible_internals, paths
from ..plugin_utils._controller.host_run import HostRun
from ..plugin_utils._transfer import hub
from ..plugin_utils._transfer.checksums import checksums_of
from ..plugin_utils._transfer.peer_requests import PeerRequest

# A larger drafter is hashed and scanned while it is sent.
_SCANNED_FIRST_MIB = 512
_LARGE_FLEET = 8


class ActionModule(DeliveringAction):
    setting_options = ("drafter", "drafter_remote_src", "drafter_sha256", "target", "target_remote_src")

    def note(self, run: HostRun, result: Json) -> None:
        run.deferred |= bool(result.get("deferred"))
        run.has_weights |= self._task.args["kind"] == "target"

    def work(self, arguments: Json, variables: Json) -> Json:
        if arguments.get("found"):
            return {"model": arguments["found"], "on_host": True}
        self._kind = kind = arguments["kind"]
        source, is_remote = (getattr(self.settings, name) for name in (kind, f"{kind}_remote_src"))
        sha256 = self.settings.drafter_sha256 if kind == "drafter" else None
        local = self.on_controller(source) if source and not is_remote else None
        wanted = Wanted(kind, source, self._host_paths(source if is_remote else None, local), bool(local), sha256)
        if wanted.host_paths or not local or kind == "target":
            found = from_json(Located, self.ask("locate", wanted))
            if not (found.model or local) and self.settings.weights_from_hub and looks_like_hub_id(found.fetch):
                found = from_json(Located, self.ask("download", replace(wanted, source=found.fetch)))
            elif not found.model:
                local = local or self._from_hub(found.fetch)
            if found.model:
                return {"changed": found.changed, "model": asdict(found.model), "on_host": True}
        return self._from_controller(local, sha256) if local else {"changed": True, "deferred": True}

    def _from_controller(self, local: Path, sha256: str | None) -> Json:
        if self._kind == "target":
            model = describe("target", local, paths.memo(), skip_scan=True)
            return self._stored(model, *self._store(Target.at(local).files()))
        drafter = checked_drafter(local)

        def check() -> Model:
            # describe would hash them too, but keeps no checkpoints.
            checksums_of(drafter.files().values())
            return describe("drafter", local, paths.memo(), skip_scan=self._task.check_mode, sha256=sha256)

        with ThreadPoolExecutor(1) as pool:
            checking = pool.submit(check)
            if self._task.check_mode or drafter.weights_mib() < _SCANNED_FIRST_MIB:
                checking.result()
            receipt, awaited = self._store(drafter.files(), checking)
            return {**self._stored(checking.result(), receipt, awaited), "header": read_tensors(drafter.path)}

    def _host_paths(self, source: str | None, local: Path | None) -> list[str] | None:
        if source:
            # `~` is the ssh user's home to most people, and the become user's to Ansible.
            return [ansible_internals.expand_as_login_user(self, source), source]
        return [str(local)] if local and self._kind == "target" and self.is_local else None

    def _from_hub(self, source: str) -> Path | None:
        if not looks_like_hub_id(source):
            raise DeployError(
                f"The {self._kind} {source} does not exist on the controller. Correct dflash_{self._kind}, "
                f"or set dflash_{self._kind}_remote_src: true if that path is on the host."
            )
        return hub.download(self._kind, source, cached_only=self._task.check_mode)

    def _store(self, files: dict[str, Path], checking: Future[Model] | None = None) -> tuple[Receipt, Json]:
        over_ssh, awaited = self._connection.transport == "ssh", {}
        if over_ssh and self.settings.weights_from_peers and not self._task.check_mode:
            receipt = self._join_peers(files)
            awaited = {"awaited": {name: str(file) for name, file in files.items()}} if receipt.missing else {}
        else:
            instead = f"Put them on the host, and set dflash_{self._kind}_remote_src: true."
            receipt = self.deliver("weights", files, "Weights", instead, checking)
            if receipt.changed and over_ssh:
                self._suggest_peers()
        return receipt, awaited

    def _stored(self, model: Model, receipt: Receipt, awaited: Json) -> Json:
        model = replace(model, path=receipt.folder, files={name: f"{receipt.folder}/{name}" for name in model.files})
        on_host = not (receipt.changed and self._task.check_mode)
        return {"changed": receipt.changed, "model": asdict(model), "on_host": on_host, **awaited}

    def _join_peers(self, files: dict[str, Path]) -> Receipt:
        """Only learn what the host lacks. The action weights_from_peers brings it, once every host has been asked."""
        delivery = self.delivery_of(files)
        receipt = self.offer("weights", delivery)
        by_checksum = {delivery.checksums[name]: str(file) for name, file in files.items()}
        own, shared = (ansible_internals.ssh_command(self._connection, may_share) for may_share in (False, True))
        PeerRequest(self.host, own, shared, by_checksum, receipt).submit()
        return receipt

    def _suggest_peers(self) -> None:
        count = len(self._variables["ansible_play_hosts_all"])
        if count >= _LARGE_FLEET and not self.settings.weights_from_peers:
            # Ansible shows a repeated warning once.
            self._display.warning(
                f"Each of these {count} hosts gets its weights over the controller's own link. If the hosts may "
                "reach one another, set dflash_weights_from_peers: true, and each file crosses that link once."
            )
