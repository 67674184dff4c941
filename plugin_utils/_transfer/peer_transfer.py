"""Directing the hosts' relays until each has its files or has dropped out.

One worker does this for the whole play, so the number of forks sets no limit.
"""

import contextlib
import os
import queue
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json, stamp
from ...module_utils._relay.pieces import piece_checksums
from .._controller import paths
from .chains import Chains, Member, taking_part
from .peer_requests import PeerRequest
from .relay_session import RelaySession
from .rsync import Rsync

# By default an sshd, such as a jump host's, begins to refuse at 10 logins at once.
_LOGINS_AT_ONCE = 8
_CLEANUP_TIMEOUT = 10


class PeerTransfer:
    def __init__(
        self,
        requests: Sequence[PeerRequest],
        warn: Callable[[str], None],
        release: Callable[[str], None] = lambda host: None,
    ) -> None:
        """`release` is told of a host that may admit its files while others are still receiving."""
        self._warn, self._release = warn, release
        self._requests = {request.host: request for request in requests}
        self._files = {each: Path(request.files[each]) for request in requests for each in request.receipt.missing}
        members = {host: Member(host) for host in self._requests}
        for request in requests:
            members[request.host].wanted |= set(request.receipt.missing)
            members[request.host].held |= set(request.files) - set(request.receipt.missing)
        self._members = {member.name: member for member in taking_part(list(members.values()))}
        self._sessions: dict[str, RelaySession] = {}
        self._reports: queue.Queue[tuple[str, Json | None]] = queue.Queue()
        self._servers: dict[str, Json] = {}
        self._released: set[str] = set()
        self._idle: set[str] = set()
        # By the receiving host: the peer that it last called, and what the controller is sending it.
        self._sources: dict[str, str] = {}
        self._pushes: dict[str, tuple[str, Rsync]] = {}
        self._playbook = os.getppid()

    def run(self) -> None:
        if len(self._members) < 2:
            return
        try:
            self._start_relays()
            chains = Chains(self._living(), {checksum: path.stat().st_size for checksum, path in self._files.items()})
            while self._pushes or any(map(chains.next_file, self._living())):
                self._reap_pushes()
                for member in self._living():
                    self._direct(member, chains)
                self._release_finished(chains)
                self._listen()
        finally:
            for _, push in self._pushes.values():
                push.stop()
            for session in self._sessions.values():
                session.hang_up()
            deadline = time.monotonic() + _CLEANUP_TIMEOUT
            for host, session in self._sessions.items():
                session.await_end(0 if self._members[host].gone and host not in self._released else deadline)

    def _living(self) -> list[Member]:
        return [member for member in self._members.values() if not member.gone]

    def _start_relays(self) -> None:
        """Start the relays, and tell each whose keys to admit."""
        described = {checksum: _describe(path) for checksum, path in self._files.items()}

        def logging_in() -> int:
            return sum(member.name in self._sessions and member.name not in self._servers for member in self._living())

        for host, member in self._members.items():
            while logging_in() >= _LOGINS_AT_ONCE:
                self._listen()
            request = self._requests[host]
            self._sessions[host] = RelaySession(host, request.shared_ssh, str(request.receipt.python), self._reports)
            files = {"wanted": {each: described[each] for each in member.wanted}, "held": [*member.held & {*described}]}
            self._sessions[host].order({"inbox": request.receipt.inbox, "blobs": request.receipt.blobs, **files})
        while logging_in():
            self._listen()
        for member in self._living():
            offered = member.held | member.wanted
            callers = [peer for peer in self._living() if peer is not member and peer.wanted & offered]
            self._sessions[member.name].order({"admit": [self._servers[peer.name]["key"] for peer in callers]})
        while any(member.name not in self._idle for member in self._living()):
            self._listen()

    def _direct(self, member: Member, chains: Chains) -> None:
        host, checksum = member.name, chains.next_file(member)
        if checksum is None or host not in self._idle or host in self._pushes:
            return
        source = chains.source(member, checksum)
        if source is None:
            request = self._requests[host]
            self._pushes[host] = checksum, Rsync({checksum: self._files[checksum]}, request.receipt.inbox, request.ssh)
        elif (promised := chains.length(source, checksum)) > chains.length(member, checksum):
            folder = "blobs" if checksum in source.held else "inbox"
            self._call_peer(host, source.name, checksum=checksum, folder=folder, promised=promised)
        elif self._sources.get(host) != source.name:
            # Connect before there is anything to copy, so that hosts behind one firewall all find out together.
            self._call_peer(host, source.name)

    def _call_peer(self, host: str, peer: str, **file: object) -> None:
        self._idle.remove(host)
        self._sources[host] = peer
        self._sessions[host].order({"server": self._servers[peer], **file})

    def _release_finished(self, chains: Chains) -> None:
        for member in chains.no_longer_needed(self._living()):
            if member.name in self._idle and member.name not in self._pushes:
                member.gone = True
                self._released.add(member.name)
                self._sessions[member.name].hang_up()
                self._release(member.name)

    def _reap_pushes(self) -> None:
        for host, (checksum, push) in list(self._pushes.items()):
            member = self._members[host]
            try:
                if member.gone:
                    push.stop()
                elif push.has_finished():
                    # Its relay may not have said so yet.
                    member.has[checksum] = self._files[checksum].stat().st_size
                else:
                    continue
            except DeployError:
                self._drop(member, "the controller's copy to it broke off")
            del self._pushes[host]

    def _listen(self) -> None:
        with contextlib.suppress(queue.Empty):
            self._note(*self._reports.get(timeout=0.1))
            while True:
                self._note(*self._reports.get_nowait())
        for host, session in self._sessions.items():
            if session.is_silent:
                self._drop(self._members[host], "it stopped answering")
        # Ansible's workers outlive a playbook that is killed.
        if os.getppid() != self._playbook:
            raise DeployError("The playbook has ended.")

    def _note(self, host: str, report: Json | None) -> None:
        member = self._members[host]
        if report is None:
            self._drop(member, self._sessions[host].last_error())
            return
        member.has = {checksum: max(length, member.has.get(checksum, 0)) for checksum, length in report["has"].items()}
        if "server" in report:
            self._servers[host] = report["server"]
        if "idle" in report:
            self._idle.add(host)
        if "failure" in report:
            member.failed_by.add(self._sources[host])
            self._warn(
                f"{host} could not copy from {self._sources[host]}: {report['failure']}. "
                "It turns to another peer or to the controller."
            )

    def _drop(self, member: Member, reason: str) -> None:
        if not member.gone:
            member.gone = True
            self._sessions[member.name].hang_up()
            self._warn(f"{member.name} takes no part in copying between peers: {reason}. It is left to the controller.")


def _describe(path: Path) -> Json:
    question = ["pieces", str(path.resolve()), stamp(path)]
    checksums = paths.memo().recall(question, lambda: piece_checksums(path))
    return {"size": path.stat().st_size, "checksums": checksums}
