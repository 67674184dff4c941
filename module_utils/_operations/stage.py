"""Recording the new release, once it has passed its checks."""

from __future__ import annotations

import shlex
from dataclasses import replace

from .._agent.archive import has_agent, install_agent
from .._core.arguments import Staged
from .._core.files import Json, holds, write_atomically
from .._core.ranks import GroupRequest
from .._core.results import StagedRelease
from .._core.secrets import redact
from .._core.serial import to_json
from .._core.settings import SecretSettings, Settings
from .._cutover.group_unit import GroupUnit
from .._records.changes import changes_between, gate_changes
from .._records.claim import give_up_claim
from .._records.fingerprints import note_files
from .._records.instance import Instance
from .._records.labels import Labels
from .._records.release import Release, describe
from .._records.state import Gate
from .._records.survey import Survey
from .._runtime.compile_caches import cache_key
from .._services.own_container import launch_of
from .deploy import confirm_unchanged
from .grouping import Grouping
from .launch_checks import Checked, Tools, check_launch, is_serving
from .survey import survey
from .switching import make_current, rotation_of
from .trials import spare_gpus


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
    return stage_found(instance, survey(instance, settings), settings, secret, staged, tools, check_mode)


def stage_found(
    instance: Instance,
    found: Survey,
    settings: Settings,
    secret: SecretSettings,
    staged: Staged,
    tools: Tools,
    check_mode: bool,
) -> StagedRelease:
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
        cache_key=cache_key(release, found.gpus, plan.staged.vllm_version),
    )


def _restart(instance: Instance, release: Release, found: Survey) -> str | None:
    if found.old is None or found.old.adopted:
        return None
    if stopped := instance.state().stopped:
        return f"it was {stopped}, and is started"
    return "no" if is_serving(release, found) else "yes" if release != found.old else "yes, since it does not answer"
