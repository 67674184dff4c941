from __future__ import annotations

import os
from pathlib import Path

from ..module_utils._core.errors import DeployError
from ..module_utils._core.files import Json
from ..module_utils._weights.hub_cache import looks_like_hub_id
from ..module_utils._weights.locate import describe
from ..module_utils._weights.model import Drafter, Target
from ..module_utils._weights.shards import read_tensors
from ..plugin_utils._controller import hub, paths, transfer
from ..plugin_utils._controller.action import Action

# A first copy may be spoilt by what an earlier one left. A second bad one is a real fault.
_ATTEMPTS = 2


class ActionModule(Action):
    is_staging_step = True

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
        return [str(local)] if local and self._kind == "target" and self._is_local else None

    @property
    def _is_local(self) -> bool:
        return bool(self._connection.transport == "local")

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
        checksums = {name: paths.memo().sha256(file) for name, file in files.items()}
        by_checksum = {checksums[name]: file for name, file in files.items()}
        request = {
            "settings": self._settings,
            "checksums": checksums,
            "sizes": {checksum: file.stat().st_size for checksum, file in by_checksum.items()},
        }
        uid = int(self._low_level_execute_command("id -u", sudoable=False)["stdout"].split()[-1])
        request.update(sender_uid=uid, needs_rsync=not self._is_local)
        stored = self.call("_store", **request)
        changed = stored["changed"]
        if stored["missing"] and not self._task.check_mode:
            stored = self._send(request, stored, by_checksum)
        model["path"] = stored["folder"]
        if self._kind == "drafter":
            model["files"] = {name: f"{stored['folder']}/{name}" for name in files}
        return {"changed": changed, "model": model, "on_host": not (changed and self._task.check_mode)}

    def _send(self, request: Json, stored: Json, by_checksum: dict[str, Path]) -> Json:
        if not self._is_local and self._connection.transport != "ssh":
            raise DeployError(
                f"Weights are sent over ssh, and this host's connection is {self._connection.transport}. "
                f"Put them on the host, and set dflash_{self._kind}_remote_src: true."
            )
        for _ in range(_ATTEMPTS):
            files = {checksum: by_checksum[checksum] for checksum in stored["missing"]}
            if not files:
                break
            if self._is_local:
                transfer.copy_locally(files, stored["inbox"])
            else:
                transfer.rsync(files, stored["inbox"], transfer.ssh_command(self._connection))
            stored = self.call("_store", **request)
        if stored["missing"]:
            raise DeployError(
                f"{by_checksum[stored['missing'][0]]} arrived {_ATTEMPTS} times with the wrong SHA-256 checksum. "
                "Check that nothing is still writing to it, and the host's disk and memory."
            )
        return stored
