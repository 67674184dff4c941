"""Getting files into a host's store: ask what is missing, send that, and ask again."""

from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...module_utils._core.errors import DeployError
from ...module_utils._core.transfer import Delivery, Receipt
from .._controller import progress
from . import checksums, rsync

# A first copy may be spoilt by what an earlier one left. A second bad one is a real fault.
_ATTEMPTS = 2


@dataclass(frozen=True)
class Sender:
    host: str
    # A delivery of no files, which says who sends.
    empty: Delivery
    offer: Callable[[Delivery], Receipt]
    # Gives the ssh command, or None where the host is this machine. It raises if there is no way to send.
    route: Callable[[], list[str] | None]
    check_mode: bool = False
    # Whether the host's step takes files whose checksums are still being worked out.
    sends_early: bool = False

    def deliver(self, files: Mapping[str, Path], checking: Future[Any] | None = None) -> Receipt:
        """`checking` may run beside the copy. If it fails the copy stops, and the host admits nothing."""
        sent = Counter(self._send_while_hashing(files, checking))
        delivery, changed = checksums.with_files(self.empty, files, {}), bool(sent)
        while True:
            if sent and checking:
                checking.result()
            receipt = self.offer(delivery)
            changed |= receipt.changed
            missing = _missing(files, delivery, receipt)
            if missing and self.check_mode:
                self.route()
            if not missing or self.check_mode:
                return replace(receipt, changed=changed)
            if spoilt := [file for file in missing.values() if sent[file] == _ATTEMPTS]:
                raise DeployError(
                    f"{spoilt[0]} arrived {_ATTEMPTS} times with the wrong SHA-256 checksum. "
                    "Check that nothing is still writing to it, and the host's disk and memory."
                )
            self._send(missing, receipt.inbox, checking)
            sent.update(missing.values())

    def _send_while_hashing(self, files: Mapping[str, Path], checking: Future[Any] | None) -> list[Path]:
        """Send what the host is sure to lack, and return that."""
        provisional = checksums.unhashed(files) if self.sends_early and not self.check_mode else {}
        if not provisional:
            return []
        with ThreadPoolExecutor(1) as pool:
            hashing = pool.submit(checksums.checksums_of, [files[name] for name in provisional])
            delivery = checksums.with_files(self.empty, files, provisional)
            receipt = self.offer(delivery)
            if missing := _missing(files, delivery, receipt):
                self._send(missing, receipt.inbox, checking)
            hashing.result()
        return list(missing.values())

    def _send(self, files: Mapping[str, Path], inbox: str, checking: Future[Any] | None) -> None:
        if (ssh := self.route()) is None:
            rsync.copy_locally(files, inbox)
            return
        copy = rsync.Rsync(files, inbox, ssh)
        try:
            while not copy.has_finished(within=0.5):
                if progress.is_wanted():
                    progress.tell(self.host, step="Copying", done=copy.sent(), total=copy.total, unit="bytes")
                if checking and checking.done():
                    checking.result()
        finally:
            copy.stop()


def _missing(files: Mapping[str, Path], delivery: Delivery, receipt: Receipt) -> dict[str, Path]:
    by_checksum = {delivery.checksums[name]: file for name, file in files.items()}
    return {checksum: by_checksum[checksum] for checksum in receipt.missing}
