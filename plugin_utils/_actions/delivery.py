"""What an action needs to put files into a host's store: its connection, and the module that answers there."""

import functools
import os
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from ...module_utils._core.errors import DeployError
from ...module_utils._core.serial import from_json
from ...module_utils._core.transfer import Delivery, Receipt
from .._controller import ansible_internals
from .._transfer import checksums
from .._transfer.sender import Sender
from .action import Action
from .packages import install


class DeliveringAction(Action):
    is_staging_step = True

    @property
    def is_local(self) -> bool:
        return bool(self._connection.transport == "local")

    def require_route(self, what: str, instead: str) -> None:
        if not self.is_local and self._connection.transport != "ssh":
            raise DeployError(
                f"{what} are sent over ssh, and this host's connection is {self._connection.transport}. {instead}"
            )

    def delivery_of(self, files: Mapping[str, Path]) -> Delivery:
        return checksums.with_files(self._empty_delivery(), files, {})

    def offer(self, step: str, delivery: Delivery) -> Receipt:
        """Have the host admit what has arrived, and leave it able to receive the rest."""
        receipt = from_json(Receipt, self.ask(step, delivery))
        manager = receipt.rsync_installer
        if manager and (failure := install(self, manager, ["rsync"], "to receive files")):
            raise DeployError(failure)
        return receipt

    def deliver(
        self, step: str, files: Mapping[str, Path], what: str, instead: str, checking: Future[Any] | None = None
    ) -> Receipt:
        """`checking` may run beside the copy. If it fails the copy stops, and the host admits nothing."""

        def route() -> list[str] | None:
            self.require_route(what, instead)
            return None if self.is_local else ansible_internals.ssh_command(self._connection)

        offer, check_mode = functools.partial(self.offer, step), self._task.check_mode
        sender = Sender(self.host, self._empty_delivery(), offer, route, check_mode, sends_early=step == "weights")
        return sender.deliver(files, checking)

    def _empty_delivery(self) -> Delivery:
        return Delivery({}, {}, self._sender_uid(), needs_rsync=self._connection.transport == "ssh")

    def _sender_uid(self) -> int | None:
        """Return None where the module can tell for itself, which saves a round trip."""
        if self.is_local:
            return os.geteuid()
        become = self._connection.become
        if become is None or (become.name == "sudo" and become.get_option("become_exe") in (None, "sudo")):
            return None
        return int(ansible_internals.run_as_login_user(self, "id -u").split()[-1])
