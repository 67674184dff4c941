"""Recording the new release, after every check that can be made while the old server serves."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from .._adoption.networks import next_network
from .._agent.archive import has_agent, install_agent
from .._core.arguments import Staged
from .._core.errors import DeployError
from .._core.files import Json, holds, write_atomically
from .._core.findings import Findings
from .._core.layout import Layout
from .._core.ranks import GroupRequest
from .._core.results import StagedRelease
from .._core.secrets import redact
from .._core.serial import to_json
from .._core.settings import SecretSettings, Settings
from .._cutover.group_unit import GroupUnit
from .._cutover.reserve import check_space
from .._engines import sglang_api
from .._gpus.driver import TORCH_RECORD, check_driver
from .._host.packages import usable_manager
from .._host.ports import check_address
from .._planning.differences import lost_to_clients, lost_tools
from .._planning.plan import Placement, Plan, plan_release
from .._planning.ranks import Rank
from .._records.changes import changes_between, gate_changes
from .._records.claim import give_up_claim
from .._records.container_run import ContainerRun
from .._records.fingerprints import note_files
from .._records.instance import Instance
from .._records.labels import Labels
from .._records.release import Release, describe
from .._records.state import Gate
from .._records.survey import Survey
from .._runtime.compilers import Remedies, check_compilers
from .._runtime.image import runtime_of
from .._runtime.rehearsal import rehearse
from .._services.choose import service_for
from .._services.launcher import launch_of
from .._services.supervised import supervisor_library
from .._store.marks import Marks
from .container_findings import note_containers
from .deploy import confirm_unchanged
from .drafter_folder import copy_with_config
from .grouping import Grouping
from .placement import Placer
from .survey import survey
from .switching import make_current, rotation_of
from .trials import spare_gpus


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
    placer, findings = (
        Placer(instance, found, settings, tools.service_manager, staged.vllm_command, check_mode, rank),
        Findings(),
    )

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
    if needs_compilers and not _is_serving(plan.release, found):
        gpus = [gpu for gpu in found.gpus if gpu.uuid in plan.release.footprint.gpus]
        remedies = check_compilers(plan.release, gpus, secret.vllm_env, bool(installer), findings)
    if remedies.env:
        secret = replace(secret, vllm_env={**secret.vllm_env, **remedies.env})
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
    if not _is_serving(release, found) and not release.rank[0]:
        note_containers(found.old, release, settings, findings)
    return Checked(replace(plan, findings=findings), remedies.packages, installer, is_copied)


def _in_image(placer: Placer, planned: Callable[[Placement], Plan], findings: Findings) -> Placement:
    """The address and the GPUs come from a first plan."""
    image = placer.untried_image()
    first = planned(placer.in_image(image)).release
    # Ranks reach one another on ports that cannot be known, and so cannot be published.
    image = replace(
        image, network=None if placer.rank else next_network(placer.found.predecessor, first.endpoint, image)
    )
    if runtime_of(first).is_present:
        with findings.noting_problems():
            image = placer.tried(image, lambda placement: ContainerRun.of(planned(placement).release))
    else:
        findings.postponed.append(f"that {image.engine.name} can run the image{' with GPUs' * bool(image.gpus_by)}")
    return placer.in_image(image)


def stage_rank(
    settings: Settings, secret: SecretSettings, staged: Staged, tools: Tools, request: GroupRequest, check_mode: bool
) -> Json:
    """The head's first turn only plans. A rank that is recorded gets its unit, so that the head can reach it."""
    instance = Instance.of(settings)
    instance.lock.refuse_if_held()
    found = survey(instance, settings)
    grouping, is_new_agent = Grouping(instance, found, settings, secret, request), not has_agent(instance.layout)
    checked = check_launch(found, staged, tools, *grouping.as_planned(), check_mode, grouping.rank)
    plan, told = checked.plan, {}
    if request.lead is None:
        return {"lead": to_json(grouping.lead(plan))}
    if request.joined is None:
        grouping.check_follower(plan, plan.findings)
        told = {"joined": to_json(joined := grouping.joined(plan.release))}
        group = grouping.group([joined])
    else:
        by_rank = sorted(request.joined, key=lambda each: each.follower.rank)
        group = grouping.group(by_rank)
        grouping.check_head(plan, group, plan.findings, check_mode)
        release = plan.release.with_followers([each.release for each in by_rank])
        checked = replace(
            checked, plan=replace(plan, release=found.old if found.old and found.old.id == release.id else release)
        )
    result = _record(instance, found, checked, tools, settings, check_mode)
    if not result.problems:
        if settings.place and not check_mode:
            make_current(instance, found.old)
            if found.old and found.old.adopted:
                note_files(instance, found.old)
            give_up_claim(instance, settings.run)
        result = replace(result, changed=GroupUnit(instance).provide(group, is_new_agent, check_mode) or result.changed)
    return {**result.as_result(), **told}


def stage_release(
    settings: Settings, secret: SecretSettings, staged: Staged, tools: Tools, check_mode: bool
) -> StagedRelease:
    instance = Instance.of(settings)
    instance.lock.refuse_if_held()
    found = survey(instance, settings)
    checked = check_launch(found, staged, tools, settings, secret, check_mode)
    return _record(instance, found, checked, tools, settings, check_mode)


def _record(
    instance: Instance, found: Survey, checked: Checked, tools: Tools, settings: Settings, check_mode: bool
) -> StagedRelease:
    """Return the plan. The release is recorded unless the plan has problems."""
    plan, release, findings = checked.plan, checked.plan.release, checked.plan.findings
    if (
        settings.use_spare_gpus
        and found.old not in (None, release)
        and spare_gpus(instance, found, release, settings) is None
    ):
        findings.warnings.append("It cannot be tried on spare GPUs first: that takes as many idle ones as it uses.")
    with findings.noting_problems():
        if not settings.place:
            rotation_of(instance, found.old, release, settings, batch=None)
    labels, gate = Labels.of(instance).adding(release, plan.staged), Gate.of(settings)
    stale = {path: content for path, content in tools.files(instance.layout).items() if not holds(path, content)}
    changed = not findings.problems and (bool(stale) or not has_agent(instance.layout) or not instance.has(release))
    if changed and not check_mode:
        for path, content in stale.items():
            write_atomically(path, content)
        install_agent(instance.layout)
        instance.add(release)
    if not findings.problems and not check_mode:
        note_files(instance, release)
        labels.save(instance)
    is_done = release == found.old and not findings.problems
    outcome = confirm_unchanged(instance, release, settings, check_mode) if is_done else None
    secrets = [*release.secrets(), *(found.old.secrets() if found.old else [])]
    argv = [redact(word, secrets) for word in launch_of(instance, release).argv]
    return StagedRelease(
        id=release.id,
        changed=changed or checked.is_copied,
        running=f"{found.old} on {found.old.endpoint}" if found.old else describe(None),
        is_running=release == found.old,
        vllm_version=plan.staged.vllm_version,
        command=shlex.join(argv),
        user=release.launch.user.name,
        address=f"no port, as rank {release.rank[0]}" if release.rank[0] else str(release.endpoint),
        vram=plan.vram,
        problems=[redact(text, secrets) for text in findings.problems],
        cautions=[redact(text, secrets) for text in findings.warnings],
        postponed=findings.postponed,
        outcome=outcome,
        packages=checked.packages,
        installer=checked.installer,
        argv=argv,
        fit=plan.fit,
        changes=[
            *changes_between(found.predecessor, release, labels, plan.staged.drafter_config),
            *gate_changes(instance.state().gate_of(found.old.id if found.old else None) or gate, gate),
        ],
        serving=describe(found.old if found.old and found.old.endpoint.healthy() else None),
        restart=_restart(instance, release, found),
    )


def _restart(instance: Instance, release: Release, found: Survey) -> str | None:
    if found.old is None or found.old.adopted:
        return None
    if stopped := instance.state().stopped:
        return f"it was {stopped}, and is started"
    return "no" if _is_serving(release, found) else "yes" if release != found.old else "yes, since it does not answer"


def _is_serving(release: Release, found: Survey) -> bool:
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
    if _is_serving(release, found):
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
