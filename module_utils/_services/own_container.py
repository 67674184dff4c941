"""A release of ours in Docker or podman. The service manager runs only the engine's client."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass

from .._core.errors import DeployError
from .._core.files import short_digest
from .._core.layout import SYSTEM_ROOT
from .._core.payload import render
from .._core.waiting import wait_until
from .._host import systemd
from .._host.commands import CommandError
from .._host.container_engine import ContainerEngine
from .._host.processes import Process, age, all_processes, end_tree, with_descendants
from .._records.container_run import ContainerRun
from .._records.instance import Instance
from .._records.release import CONTAINER_MARK, RELEASE_LABEL, Launch, Release
from .base import STOP_GRACE, Service
from .own_unit import OwnUnit
from .supervised import Supervised

_REMOVAL_TIMEOUT = 60


@dataclass(frozen=True)
class OwnContainer:
    """It outlives a client that is killed, so it is found and removed by its name."""

    engine: ContainerEngine
    name: str

    @classmethod
    def of(cls, instance: Instance, release: Release, role: str = "vllm") -> OwnContainer:
        assert release.launch.image is not None
        return cls.under(release.launch.image.engine, instance, role)

    @classmethod
    def under(cls, engine: ContainerEngine, instance: Instance, role: str) -> OwnContainer:
        # Users who share an engine each have a dflash_root.
        root = instance.layout.root.resolve()
        own = "" if root == SYSTEM_ROOT.resolve() else f"-{short_digest(str(root))}"
        return cls(engine, f"dflash-{role}-{instance.name}{own}")

    def client(self, release: Release) -> Launch:
        # Without SPT_NOENV, a process's title overwrites the mark.
        marks = (f"--env={CONTAINER_MARK}={self.name}/{release.id}", "--env=SPT_NOENV=1")
        return ContainerRun.of(release).server(self.name, f"--label={RELEASE_LABEL}={release.id}", *marks)

    def _exists(self, release: Release | None) -> bool:
        details = self.engine.find("container", self.name)
        label = details and (details["Config"]["Labels"] or {}).get(RELEASE_LABEL)
        return bool(label) and (release is None or label == release.id)

    def processes(self, release: Release | None = None) -> set[Process]:
        """With a release, the container counts only if it is that one's. The engine is not asked: it may be down."""
        mark = f"{self.name}/{release.id if release else ''}"
        return with_descendants(
            each for each in all_processes() if (each.variable(CONTAINER_MARK) or "").startswith(mark)
        )

    def remove(self, grace: float = 0, release: Release | None = None) -> None:
        if processes := self.processes(release):
            end_tree(min(processes, key=age), max(grace, 0), processes)

        def is_gone() -> bool:
            if not self._exists(release):
                return True
            # This fails while the engine is removing it too, for --rm.
            with contextlib.suppress(CommandError):
                self.engine.run("rm", "--force", "--volumes", self.name)
            return False

        if not wait_until(is_gone, _REMOVAL_TIMEOUT):
            raise DeployError(
                f"{self.engine.name} could not remove the container {self.name}. Run `{self.engine.name} rm --force "
                f"{self.name}` to see why, and look for a GPU fault in dmesg."
            )


def launch_of(instance: Instance, release: Release, role: str = "vllm") -> Launch:
    """Return what is run on the host: the server itself, or the client of its container engine."""
    return OwnContainer.of(instance, release, role).client(release) if release.launch.image else release.launch


class _InContainer(Service):
    @property
    def _container(self) -> OwnContainer:
        return OwnContainer.of(self.instance, self.release)

    def processes(self) -> set[Process]:
        return super().processes() | self._container.processes(self.release)  # type: ignore[safe-super]

    def stop(self, grace: float = STOP_GRACE) -> None:
        deadline = time.monotonic() + grace
        # The client passes SIGTERM on.
        super().stop(grace)  # type: ignore[safe-super]
        self._container.remove(deadline - time.monotonic(), self.release)

    def _check_program(self, launch: Launch) -> None:
        run = ContainerRun.of(self.release)
        engine = run.image.engine
        if not engine.answers():
            raise DeployError(f"{self.release} could not be started: {engine.name} does not answer. Start or mend it.")
        if not engine.find("image", launch.program):
            raise self._gone(f"its image, {launch.program}, which was {run.image.name},", "Pull or load it again first")
        run.check()

    def _unreadable(self, paths: list[str]) -> list[str]:
        return ContainerRun.of(self.release).unreadable(paths)


class ContainerUnit(_InContainer, OwnUnit):
    def _text(self) -> str:
        command = " ".join(map(systemd.quote, self.launcher("remove-container")))
        # A rootless engine needs its owner's systemd, and the folder under /run/user that comes with it.
        owner = self._container.engine.owner.uid
        needed = f"user@{owner}.service" if owner else ""
        return super()._text() + render("dflash-vllm-container.service", command=command, rootless_owner=needed)


class SupervisedContainer(_InContainer, Supervised):
    pass
