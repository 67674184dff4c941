"""Choosing under what, as whom and where the new server runs. For an image, that takes trying it."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import make_folder
from .._core.settings import Settings
from .._gpus.containers import ways_to_grant
from .._gpus.nvidia import system_memory
from .._host.accounts import Account
from .._planning.memory import GpuMemory, memory_after_stop
from .._planning.plan import Placement
from .._planning.ranks import Rank
from .._records.container_run import ContainerRun, NoGpusError
from .._records.instance import Instance
from .._records.release import Image, Launch
from .._records.survey import Survey
from .._runtime.image import ImageRuntime, launch_in
from .._runtime.runtime import Runtime
from .._services.choose import service_for
from .image import choose_engine

_ROOT = Account(0, 0, [])


@dataclass(frozen=True)
class Placer:
    instance: Instance
    found: Survey
    settings: Settings
    service_manager: str
    # A path, or an image's id.
    vllm: str
    check_mode: bool
    rank: Rank | None = None

    @property
    def _account(self) -> Account:
        return self.found.predecessor.launch.account if self.found.predecessor else Account.ours()

    def on_host(self) -> Placement:
        last, account = self.found.predecessor, self._account
        # vLLM keeps its compile caches under HOME, and a service's user often has none.
        homes = (last.profile.env.get("HOME") if last else None, account.home)
        usable = (home for home in homes if home and os.path.isdir(home) and account.may(os.W_OK, home))
        home = next(usable, None) or self._own_home("home", account)
        return self._placed(home, Runtime(Path(self.vllm)).launch)

    def in_image(self, image: Image) -> Placement:
        """Only this folder can be written from inside. The user's own home stays outside."""
        home = self._own_home("container-home", image.user)
        return replace(self._placed(home, functools.partial(launch_in, self.vllm, image)), in_image=True)

    def _placed(self, home: str, launch: Callable[..., Launch]) -> Placement:
        return Placement(self.service_manager, self._account, home, launch, self._cards, rank=self.rank)

    @functools.cached_property
    def _cards(self) -> Mapping[str, GpuMemory]:
        old = self.found.old
        pids = {process.pid for process in service_for(self.instance, old).processes()} if old else set()
        total_mib = system_memory()["total_mib"]
        return memory_after_stop(self.found.gpus, pids, old.footprint.gpus if old else [], total_mib)

    def _own_home(self, name: str, owner: Account) -> str:
        home = self.instance.folder / f"{name}-{owner.uid}"
        if not home.exists() and not self.check_mode:
            make_folder(home.parent)
            home.mkdir(mode=0o700)
            os.chown(home, owner.uid, owner.gid)
        return str(home)

    def untried_image(self) -> Image:
        """What worked for the last release comes first, so that an unchanged deploy restarts nothing."""
        last = self.found.predecessor
        engine = choose_engine(self.instance.layout, self.vllm, last)
        is_rootless, name = engine.is_rootless(), str(self.settings.vllm_image)
        image = Image(name, engine, engine.owner if is_rootless else self._account, is_rootless)
        image = replace(image, gpus_by=ways_to_grant(engine.name)[0] if self.found.gpus else None)
        if last and (before := last.launch.image) and before.engine == engine:
            image = replace(image, gpus_by=image.gpus_by and (before.gpus_by or image.gpus_by))
            image = replace(image, user=before.user) if last.launch.program == self.vllm else image
        return replace(image, arguments=self.settings.container_args)

    def tried(self, image: Image, run_of: Callable[[Placement], ContainerRun]) -> Image:
        """Return it with a way to grant the GPUs that works, and a user as whom vLLM runs."""

        def check_gpus(image: Image) -> None:
            run_of(self.in_image(image)).check()

        def check_user(image: Image) -> None:
            ImageRuntime(run_of(self.in_image(image))).version(self.instance.layout.memo(self.check_mode))

        ways = dict.fromkeys([image.gpus_by, *(ways_to_grant(image.engine.name) if image.gpus_by else [])])
        image = _first_that_passes([replace(image, gpus_by=way) for way in ways], check_gpus, NoGpusError)
        may_be_root = os.geteuid() == 0 and image.user.uid != 0 and not image.is_rootless
        return _first_that_passes([image, *[replace(image, user=_ROOT)] * may_be_root], check_user, DeployError)


def _first_that_passes(images: list[Image], check: Callable[[Image], None], kind: type[DeployError]) -> Image:
    failures = []
    for image in images:
        try:
            check(image)
        except kind as error:
            failures.append(error)
        else:
            return image
    raise failures[0]
