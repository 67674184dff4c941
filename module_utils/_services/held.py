"""A server that was started early, and is held after its imports until the old one has stopped."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from .._core.errors import DeployError
from .._core.files import short_digest
from .._host import systemd
from .._host.processes import Process, kill_tree
from .._records.instance import Instance
from .._records.release import Release
from .handover import TIMEOUT, hand_over, listening, peer_of
from .launcher import with_key_file


class HeldServer:
    """It exits when our end of its socket closes, so it cannot outlive this process."""

    def __init__(
        self, instance: Instance, release: Release, python: Sequence[str], start_receiver: Callable[[str], None]
    ):
        self._instance, self._release = instance, release
        launch = with_key_file(instance, release).launch
        launch = replace(launch, program=python[0], argv=[*python, str(instance.early_start_script), *launch.argv])
        self._socket, theirs = socket.socketpair()
        with theirs:
            self.process = Process.find(hand_over(launch, start_receiver, stdin=theirs.fileno()))

    def has_imported(self, within: float) -> bool:
        if not select.select([self._socket], [], [], within)[0]:
            return False
        if not self._socket.recv(1):
            raise DeployError("it exited during its imports")
        return True

    def is_alive(self) -> bool:
        return bool(self.process and self.process.alive())

    def release(self) -> None:
        with_key_file(self._instance, self._release)
        with self._socket:
            self._socket.sendall(b"g")

    @contextlib.contextmanager
    def offered_to_unit(self) -> Iterator[None]:
        """Start the unit inside this. Its launcher then calls `take_into_unit`, and has ended when this does."""
        assert self.process is not None
        with listening(_address(self._instance, self._release)) as listener, self._socket:
            yield
            with listener.accept()[0] as launcher:
                if peer_of(launcher)[1] != 0:
                    raise DeployError("Another user asked for the held server.")
                launcher.settimeout(TIMEOUT)
                socket.send_fds(launcher, [str(self.process.pid).encode()], [self._socket.fileno()])
                launcher.recv(1)

    def end(self) -> None:
        self._socket.close()
        kill_tree(filter(None, [self.process]))


def _address(instance: Instance, release: Release) -> str:
    return f"dflash-held-{short_digest([str(instance.folder.resolve()), release.id])}"


def take_into_unit(instance: Instance, release: Release, unit: systemd.SystemdUnit) -> None:
    """For a unit's launcher. Where a cutover offers a held server, make that the main process, release it, and exit."""
    with socket.socket(socket.AF_UNIX) as cutover:
        cutover.settimeout(TIMEOUT)
        if cutover.connect_ex(f"\0{_address(instance, release)}") or peer_of(cutover)[1] != 0:
            return
        held = None
        try:
            pid, (descriptor,), _, _ = socket.recv_fds(cutover, 32, 1)
            with socket.socket(fileno=descriptor) as its_socket:
                if held := Process.find(int(pid)):
                    unit.hand_to(held)
                    # From here on it prints to this unit's journal.
                    socket.send_fds(its_socket, [b"g"], [1, 2])
                    os._exit(0)
        except (DeployError, OSError, ValueError) as error:
            print(f"dflash-deploy: vLLM starts afresh, as the held one was not taken over: {error}", file=sys.stderr)
            kill_tree(filter(None, [held]))
