"""A launch that is only tried. It has a private port and no record, and nothing starts it again."""

from __future__ import annotations

import resource
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .._host.container_engine import every_engine
from .._host.processes import Process, all_processes, end_tree, kill_tree, with_descendants
from .._records.instance import Instance
from .._records.release import TRIAL_MARK, Network, Release
from .base import STOP_GRACE, Service, if_possible
from .launcher import spawn
from .log_file import LogTail
from .own_container import OwnContainer, launch_of

_LOOPBACK = "127.0.0.1"
_ROLE = "trial"


def trial_processes(instance: Instance) -> set[Process]:
    """A mark needs no record, so a rescue finds them wherever the worker died."""
    folder = str(instance.folder.resolve())
    return with_descendants(each for each in all_processes() if each.variable(TRIAL_MARK) == folder)


def end_trial(instance: Instance) -> None:
    kill_tree(trial_processes(instance))
    with if_possible():
        _log_of(instance).unlink()


def remove_container_of_trial(instance: Instance) -> None:
    """After a power cut Docker removes it, and podman does not."""
    for engine in every_engine(release.container_engine for release in instance.releases()):
        if engine.name != "docker":
            OwnContainer.under(engine, instance, _ROLE).remove()


def _log_of(instance: Instance) -> Path:
    return instance.folder / "logs/trial.log"


def _moved(instance: Instance, release: Release, gpus: Sequence[str]) -> Release:
    with socket.create_server((_LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
    release = release.with_options({"host": _LOOPBACK, "port": str(port)})
    # Without SPT_NOENV, a worker's title overwrites the mark. VLLM_PORT names ports that the live server holds.
    env = {**release.launch.env, TRIAL_MARK: str(instance.folder.resolve()), "SPT_NOENV": "1"}
    env.pop("VLLM_PORT", None)
    env.update({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if gpus else {})
    limits = {"RLIMIT_MEMLOCK": [resource.RLIM_INFINITY] * 2, **release.launch.limits}
    image = release.launch.image
    if image and image.network:
        image = replace(image, network=Network(port, [f"{_LOOPBACK}:{port}"], {}))
    return replace(
        release,
        launch=replace(release.launch, env=env, limits=limits, image=image),
        endpoint=replace(
            release.endpoint, listen=_LOOPBACK, port=port, api_key=next(iter(release.endpoint.keys), None)
        ),
        footprint=replace(release.footprint, gpus=list(gpus or release.footprint.gpus)),
    )


class Trial(Service):
    def __init__(self, instance: Instance, release: Release, gpus: Sequence[str]) -> None:
        """With no `gpus`, it takes the release's own."""
        super().__init__(instance, _moved(instance, release, gpus))
        self._main: Process | None = None

    def main_process(self) -> Process | None:
        return self._main if self._main and self._main.alive() else None

    def processes(self) -> set[Process]:
        return trial_processes(self.instance)

    def _remove_container(self) -> None:
        if self.release.launch.image:
            OwnContainer.of(self.instance, self.release, _ROLE).remove()

    def start(self, timeout: float) -> Process | None:
        self._remove_container()
        with self.instance.log_file(_log_of(self.instance).stem).open("wb") as log:
            self._tails = [LogTail(_log_of(self.instance))]
            self._child = spawn(launch_of(self.instance, self.release, _ROLE), log.fileno())
        self._main = Process.find(self._child.pid)
        return self._main

    def stop(self, grace: float = STOP_GRACE) -> None:
        if self._main:
            end_tree(self._main, grace)
        self._remove_container()
        end_trial(self.instance)
        if self._main:
            self._child.wait()
