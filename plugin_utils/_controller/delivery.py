"""Getting files into a host's store: ask a module what is missing, send that, and ask again."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ansible.utils.display import Display

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from . import paths, transfer
from .action import Action

# A first copy may be spoilt by what an earlier one left. A second bad one is a real fault.
_ATTEMPTS = 2


class DeliveringAction(Action):
    is_staging_step = True

    @property
    def is_local(self) -> bool:
        return bool(self._connection.transport == "local")

    def call_and_tell(self, module: str, **arguments: object) -> Json:
        """Show the module's notices at once: what follows may take minutes, or fail."""
        result = self.call(module, **arguments)
        for notice in result.pop("notices", ()):
            Display().warning(f"{self._variables.get('inventory_hostname')}: {notice}")
        return result

    def require_route(self, what: str, instead: str) -> None:
        if not self.is_local and self._connection.transport != "ssh":
            raise DeployError(
                f"{what} are sent over ssh, and this host's connection is {self._connection.transport}. {instead}"
            )

    def deliver(
        self, module: str, settings: Json, files: Mapping[str, Path], what: str, instead: str
    ) -> tuple[bool, Json]:
        """Return whether the host changed, and the module's last result."""
        checksums = {name: paths.memo().sha256(file) for name, file in files.items()}
        by_checksum = {checksums[name]: file for name, file in files.items()}
        request = {
            "settings": settings,
            "checksums": checksums,
            "sizes": {checksum: file.stat().st_size for checksum, file in by_checksum.items()},
            "sender_uid": int(self._low_level_execute_command("id -u", sudoable=False)["stdout"].split()[-1]),
            "needs_rsync": self._connection.transport == "ssh",
        }
        result = self.call_and_tell(module, **request)
        changed = bool(result.get("changed"))
        for attempt in range(_ATTEMPTS + 1):
            missing = {checksum: by_checksum[checksum] for checksum in result["missing"]}
            if not missing or self._task.check_mode:
                break
            if attempt == _ATTEMPTS:
                raise DeployError(
                    f"{next(iter(missing.values()))} arrived {_ATTEMPTS} times with the wrong SHA-256 checksum. "
                    "Check that nothing is still writing to it, and the host's disk and memory."
                )
            self.require_route(what, instead)
            if self.is_local:
                transfer.copy_locally(missing, result["inbox"])
            else:
                transfer.rsync(missing, result["inbox"], transfer.ssh_command(self._connection))
            result = self.call_and_tell(module, **request)
        return changed, result
