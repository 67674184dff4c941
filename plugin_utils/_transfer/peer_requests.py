"""How each host's worker tells the one that directs the peers what its host has and lacks.

Requests are files rather than results, since an ssh command may hold something that should not be shown.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from ...module_utils._core.files import read_record, short_digest, waiting_turn, write_record
from ...module_utils._core.serial import from_json
from ...module_utils._core.transfer import Receipt
from .._controller import ansible_internals


@dataclass(frozen=True)
class PeerRequest:
    host: str
    # For files a connection of their own, and for the relay's few words Ansible's, which saves a login.
    ssh: list[str]
    shared_ssh: list[str]
    # One model's files on the controller, by checksum.
    files: dict[str, str]
    receipt: Receipt

    def submit(self) -> None:
        write_record(_folder() / f"{short_digest([self.host, self.files])}.json", asdict(self))


def _folder() -> Path:
    return ansible_internals.run_folder() / "requests"


@contextlib.contextmanager
def collected(hosts: Sequence[str]) -> Iterator[tuple[list[PeerRequest], Callable[[str], None]]]:
    """Give the first caller these hosts' requests, in that order, and a call that releases a host.

    The others get none, and each awaits the release of its own host.
    """
    with contextlib.ExitStack() as all_holds:
        with waiting_turn(_folder() / "lock"):
            requests = []
            for path in _folder().glob("*.json"):
                requests.append(from_json(PeerRequest, read_record(path) or {}))
                path.unlink()
            holds = {host: all_holds.enter_context(contextlib.ExitStack()) for host in {each.host for each in requests}}
            for host, hold in holds.items():
                hold.enter_context(_turn(host))
        ordered = [request for host in hosts for request in requests if request.host == host]
        yield ordered, lambda host: holds[host].close()


def await_release(host: str) -> None:
    with _turn(host):
        pass


def _turn(host: str) -> contextlib.AbstractContextManager[None]:
    return waiting_turn(_folder() / f"{short_digest(host)}.lock")
