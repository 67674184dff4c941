"""Getting files into a host's store: ask a module what is missing, send that, and ask again."""

from __future__ import annotations

import os
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from ansible.utils.display import Display

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json
from .._controller import paths, progress
from .._transfer import rsync
from .action import Action

# A first copy may be spoilt by what an earlier one left. A second bad one is a real fault.
_ATTEMPTS = 2
_HASHES_AT_ONCE = 4


class DeliveringAction(Action):
    is_staging_step = True

    @property
    def is_local(self) -> bool:
        return bool(self._connection.transport == "local")

    def call_and_tell(self, module: str, **arguments: object) -> Json:
        """Show the module's notices at once: what follows may take minutes, or fail."""
        result = self.call(module, **arguments)
        for notice in result.pop("notices", ()):
            Display().warning(f"{self.host}: {notice}")
        return result

    def require_route(self, what: str, instead: str) -> None:
        if not self.is_local and self._connection.transport != "ssh":
            raise DeployError(
                f"{what} are sent over ssh, and this host's connection is {self._connection.transport}. {instead}"
            )

    def request_for(self, settings: Json, files: Mapping[str, Path]) -> Json:
        """Return the arguments that describe these files to a host."""
        with ThreadPoolExecutor(_HASHES_AT_ONCE) as pool:
            checksums = dict(zip(files, pool.map(paths.memo().sha256, files.values()), strict=True))
        return {
            "settings": settings,
            "checksums": checksums,
            "sizes": {checksums[name]: file.stat().st_size for name, file in files.items()},
            "sender_uid": self._sender_uid(),
            "needs_rsync": self._connection.transport == "ssh",
        }

    def deliver(
        self,
        module: str,
        settings: Json,
        files: Mapping[str, Path],
        what: str,
        instead: str,
        checking: Future[None] | None = None,
    ) -> tuple[bool, Json]:
        """Return whether the host changed, and the module's last result.

        `checking` may run beside the copy. If it fails the copy stops, and the host admits nothing.
        """
        request = self.request_for(settings, files)
        by_checksum = {request["checksums"][name]: file for name, file in files.items()}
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
            self._send(missing, result["inbox"], checking)
            if checking:
                checking.result()
            result = self.call_and_tell(module, **request)
        return changed, result

    def _send(self, files: Mapping[str, Path], inbox: str, checking: Future[None] | None) -> None:
        if self.is_local:
            rsync.copy_locally(files, inbox)
            return
        copy = rsync.Rsync(files, inbox, rsync.ssh_command(self._connection))
        try:
            while not copy.has_finished(within=0.5):
                if progress.is_wanted():
                    progress.tell(self.host, step="Copying", done=copy.sent(), total=copy.total, unit="bytes")
                if checking and checking.done():
                    checking.result()
        finally:
            copy.stop()

    def _sender_uid(self) -> int | None:
        """Return None where the module can tell for itself, which saves a round trip."""
        if self.is_local:
            return os.geteuid()
        become = self._connection.become
        if become is None or (become.name == "sudo" and become.get_option("become_exe") in (None, "sudo")):
            return None
        return int(self._low_level_execute_command("id -u", sudoable=False)["stdout"].split()[-1])
