"""Planning a launch, with every check of it that can be made while the old server serves."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .._adoption.networks import next_network
from .._core.arguments import Staged
from .._core.errors import DeployError
from .._core.findings import Findings
from .._core.layout import Layout
from .._core.settings import SecretSettings, Settings
from .._cutover.reserve import check_space
from .._engines import sglang_api
from .._gpus.driver import TORCH_RECORD, check_driver
from .._host.packages import usable_manager
from .._host.ports import check_address
from .._planning.differences import lost_to_clients, lost_tools
from .._planning.plan import Placement, Plan, plan_release
from .._planning.ranks import Rank
from .._records.container_run import ContainerRun
from .._records.instance import Instance
from .._records.release import Release
from .._records.survey import Survey
from .._runtime.bytecode import compile_bytecode, kept_bytecode
from .._runtime.compilers import Remedies, check_compilers
from .._runtime.image import runtime_of
from .._runtime.rehearsal import rehearse
from .._runtime.runtime import Runtime
from .._services.choose import service_for
from .._services.supervised import supervisor_library
from .._store.marks import Marks
from .container_findings import note_containers
from .drafter_folder import copy_with_config
from .placement import Placer


@dataclass(frozen=True)
class Tools:
    """What runs the server."""

    service_manager: str
    supervisor_sources: dict[str, str]
    # The controller offers to install missing compilers.
    may_install: bool = False

    def files(self, layout: Layout) -> dict[Path, bytes]:
        library = supervisor_library(layout)
        return {library / name: text.encode() for name, text in self.supervisor_sources.items()}


@dataclass(frozen=True)
class Checked:
    """A plan, with the findings of every check that can be made on the host."""

    plan: Plan
    packages: list[str]
    installer: str | None
    # The drafter has been given a folder with another config.
    is_copied: bool


def check_launch(
    found: Survey,
    staged: Staged,
    tools: Tools,
    settings: Settings,
    secret: SecretSettings,
    check_mode: bool,
    rank: Rank | None = None,
) -> Checked:
    instance = Instance.of(settings)
    placer = Placer(instance, found, settings, tools.service_manager, staged.vllm_command, check_mode, rank)
    findings = Findings()
    secret = replace(secret, vllm_env={**kept_bytecode(found.predecessor, staged.vllm_command), **secret.vllm_env})

    def planned(placement: Placement) -> Plan:
        return plan_release(found, staged, placement, settings, secret)

    placement = _in_image(placer, planned, findings) if settings.vllm_image else placer.on_host()
    plan = planned(placement)
    runtime = runtime_of(plan.release)
    is_usable = not findings.problems
    if is_usable and runtime.is_present:
        # The options depend on vLLM's version, and asking for that takes the planned environment.
        with findings.noting_problems():
            staged = replace(staged, vllm_version=runtime.version(instance.layout.memo(check_mode)))
            plan = planned(placement)
    remedies, installer = Remedies(), usable_manager() if tools.may_install else None
    # A server that runs has found its compilers, and must not be restarted for what we would do today.
    needs_compilers = found.gpus and not settings.vllm_image and (runtime.is_present or not settings.vllm_command)
    if needs_compilers and not is_serving(plan.release, found):
        gpus = [gpu for gpu in found.gpus if gpu.uuid in plan.release.footprint.gpus]
        remedies = check_compilers(plan.release, gpus, secret.vllm_env, bool(installer), findings)
    if remedies.env:
        secret = replace(secret, vllm_env={**secret.vllm_env, **remedies.env})
        plan = planned(placement)
    needs_bytecode = settings.vllm_command and is_usable and not is_serving(plan.release, found)
    if needs_bytecode and (env := compile_bytecode(Runtime.of(plan.release.launch), instance.layout.memo(check_mode))):
        secret = replace(secret, vllm_env={**secret.vllm_env, **env})
        plan = planned(placement)
    release, is_copied = plan.release, False
    if staged.drafter and plan.staged.drafter and plan.staged.drafter != staged.drafter and not check_mode:
        folder = Path(plan.staged.drafter)
        Marks(instance.layout, settings.instance).add([folder])
        is_copied = copy_with_config(Path(staged.drafter), folder, plan.staged.drafter_config)
    findings = Findings(findings.problems + plan.findings.problems, plan.findings.warnings + findings.warnings)
    _check_on_host(instance, release, found, findings)
    if is_usable:
        _check_runtime(instance, release, found, staged, findings, check_mode)
    if not is_serving(release, found) and not release.rank[0]:
        note_containers(found.old, release, settings, findings)
    return Checked(replace(plan, findings=findings), remedies.packages, installer, is_copied)


def _in_image(placer: Placer, planned: Callable[[Placement], Plan], findings: Findings) -> Placement:
    """The address and the GPUs come from a first plan."""
    image = placer.untried_image()
    first = planned(placer.in_image(image)).release
    # Ranks reach one another on ports that cannot be known, and so cannot be published.
    if not placer.rank:
        image = replace(image, network=next_network(placer.found.predecessor, first.endpoint, image))
    if runtime_of(first).is_present:
        with findings.noting_problems():
            image = placer.tried(image, lambda placement: ContainerRun.of(planned(placement).release))
    else:
        findings.postponed.append(f"that {image.engine.name} can run the image{' with GPUs' * bool(image.gpus_by)}")
    return placer.in_image(image)


def is_serving(release: Release, found: Survey) -> bool:
    """A follower has no port to ask, and runs whenever its head does."""
    return release == found.old and (release.rank[0] > 0 or release.endpoint.healthy())


def _check_on_host(instance: Instance, release: Release, found: Survey, findings: Findings) -> None:
    inherits_port = found.old is not None and found.old.endpoint.port == release.endpoint.port
    with findings.noting_problems():
        check_address(release.endpoint.listen, 0 if inherits_port or release.rank[0] else release.endpoint.port)
    with findings.noting_problems():
        check_space(instance)


def _check_runtime(
    instance: Instance, release: Release, found: Survey, staged: Staged, findings: Findings, check_mode: bool
) -> None:
    with findings.noting_problems():
        _check_access(release, staged)
    if is_serving(release, found):
        return
    runtime, launch = runtime_of(release), release.launch
    torch_record = runtime.package_file(TORCH_RECORD) if found.gpus and runtime.is_present else None
    check_driver(torch_record, staged.vllm_version, found.gpus, launch.env, findings, bool(launch.image))
    rehearse(release, instance.layout.memo(check_mode), findings)
    if release.rank[0]:
        return
    findings.warnings += lost_to_clients(release, staged.vllm_version, _sglang_uses(instance, found.old))
    findings.warnings += lost_tools(found.old, release, staged.target_config)
    if check_mode:
        findings.postponed.append("the drafter's values, and " * bool(staged.drafter) + "what the old server can do")


def _sglang_uses(instance: Instance, old: Release | None) -> Counter[str] | None:
    if old is None or old.engine != "sglang":
        return None
    service, log = service_for(instance, old), ""
    with contextlib.suppress(DeployError, OSError):
        service.read_log_from(0)
        log = service.log()
    return sglang_api.uses(old.endpoint, log)


def _check_access(release: Release, staged: Staged) -> None:
    account = release.launch.user
    folders = [Path(folder) for folder in (staged.target, staged.drafter) if folder and os.path.isdir(folder)]
    paths = (path for folder in folders for name in ("config.json", "*.safetensors") for path in folder.glob(name))
    needed = sorted(map(str, paths))
    if release.launch.image:
        refused = ContainerRun.of(release).unreadable(needed) if runtime_of(release).is_present else []
    else:
        refused = [path for path in needed if not account.may(os.R_OK, path)]
    if refused:
        raise DeployError(
            f"vLLM will run as {account.name}, like the old server, and that user cannot "
            f"read {os.path.realpath(refused[0])}. Open the file and the folders above it to that user."
        )
