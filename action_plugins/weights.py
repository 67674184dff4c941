from __future__ import annotations

import os
from pathlib import Path

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._weights.hub_cache import looks_like_hub_id
from ..module_utils._weights.locate import describe
from ..module_utils._weights.model import Drafter, Target
from ..module_utils._weights.shards import read_tensors
from ..plugin_utils._controller import hub, paths
from ..plugin_utils._controller.delivery import DeliveringAction


class ActionModule(DeliveringAction):
    def work(self, arguments: Json, variables: Json) -> Json:
        self._settings, self._kind = settings, kind = arguments["settings"], arguments["kind"]
        source = settings[kind]
        sha256 = settings["drafter_sha256"] if kind == "drafter" else None
        local = self._on_controller(source) if source and not settings[f"{kind}_remote_src"] else None
        host_paths = self._host_paths(source, local)
        if host_paths or not local or kind == "target":
            wanted = {"source": source, "host_paths": host_paths, "on_controller": bool(local), "sha256": sha256}
            found = self.call("_locate", settings=settings, kind=kind, **wanted)
            if "model" in found:
                return {"model": found["model"], "on_host": True}
            local = local or self._from_hub(found["fetch"])
        if local is None:
            return {"changed": True, "deferred": True}
        model = describe(kind, local, paths.memo(), self._task.check_mode, sha256)
        header = {"header": read_tensors(Path(model["path"]))} if kind == "drafter" else {}
        return {**self._store(model), **header}

    def _on_controller(self, source: str) -> Path | None:
        folders = [".", self._variables.get("inventory_dir"), self._variables.get("playbook_dir")]
        candidates = (os.path.join(folder, os.path.expanduser(source)) for folder in folders if folder)
        return next((Path(os.path.abspath(path)) for path in candidates if os.path.lexists(path)), None)

    def _host_paths(self, source: str | None, local: Path | None) -> list[str] | None:
        if source and self._settings[f"{self._kind}_remote_src"]:
            # `~` is the ssh user's home to most people, and the become user's to Ansible.
            return [self._remote_expand_user(source, sudoable=False), source]
        return [str(local)] if local and self._kind == "target" and self.is_local else None

    def _from_hub(self, source: str) -> Path | None:
        if not looks_like_hub_id(source):
            raise DeployError(
                f"The {self._kind} {source} does not exist on the controller. Correct dflash_{self._kind}, "
                f"or set dflash_{self._kind}_remote_src: true if that path is on the host."
            )
        return hub.download(self._kind, source, cached_only=self._task.check_mode)

    def _store(self, model: Json) -> Json:
        path = Path(model["path"])
        files = (Drafter.at(path) if self._kind == "drafter" else Target.at(path)).files()
        instead = f"Put them on the host, and set dflash_{self._kind}_remote_src: true."
        changed, stored = self.deliver("_store", self._settings, files, "Weights", instead)
        model["path"] = stored["folder"]
        if self._kind == "drafter":
            model["files"] = {name: f"{stored['folder']}/{name}" for name in files}
        return {"changed": changed, "model": model, "on_host": not (changed and self._task.check_mode)}
