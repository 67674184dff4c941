"""What the operator must know of a move into a container, or out of one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from .._adoption.networks import cut_off, network_of
from .._core.container_args import ContainerArgs
from .._core.findings import Findings
from .._core.settings import Settings
from .._models.hub_cache import looks_like_hub_id
from .._records.inputs import named_inputs
from .._records.release import Image, Release
from .._runtime.image import MAKERS_IMAGE

_MEDIA = "allowed-local-media-path"


def note_containers(old: Release | None, new: Release, settings: Settings, findings: Findings) -> None:
    image = new.launch.image
    if old and old.container and not image:
        findings.warnings.append(
            f"The old server is a container, and vLLM will run on the host. To keep it in {old.container.engine.name}, "
            f"set dflash_vllm_image: {MAKERS_IMAGE}."
        )
    if old and (lost := "; ".join(cut_off(old, new))):
        said = f"The old server's names would be lost: {lost}."
        fix = "Keep that network, in the same container engine" if image else "Set dflash_vllm_image to keep them"
        if "network_names" in settings.may_lose:
            findings.warnings.append(said)
        else:
            findings.problems.append(f"{said} {fix}, or add network_names to dflash_may_lose.")
    findings.warnings += _of_the_firewall(old, new)
    findings.warnings += _of_image(new, image) if image else []


def _of_the_firewall(old: Release | None, new: Release) -> Iterator[str]:
    before, after = (_public(each) for each in (old, new))
    if opened := [each for each in after if each not in before]:
        yield f"{', '.join(opened)} will be a published port, which bypasses the host's firewall."
    if before and not network_of(new):
        yield (
            f"The old container's port, {', '.join(before)}, bypassed the host's firewall, and vLLM's will not. "
            "Check that the firewall admits its clients."
        )


def _public(release: Release | None) -> list[str]:
    network, engine = network_of(release), release and release.container_engine
    # A rootless engine cannot write firewall rules.
    published = network.published if network and engine and not engine.is_rootless() else []
    return [each for each in published if not each.startswith(("127.", "[::1]"))]


def _of_image(release: Release, image: Image) -> Iterator[str]:
    launch, mounted = release.launch, ContainerArgs(image.arguments).mount_points
    if image.user.uid == 0 != launch.account.uid:
        yield f"vLLM does not run in {image.name} as {launch.account.name}, so it will run as root in its container."
    inherited = {name: value for name, value in release.profile.env.items() if launch.env.get(name) == value}
    for name, value in {**inherited, _MEDIA: str(release.options.get(_MEDIA))}.items():
        is_path = os.path.isabs(value) and os.path.exists(value)
        if is_path and not any(map(Path(value).is_relative_to, mounted)):
            yield f"{name} names {value}, which is not in the container. Mount it with dflash_container_args."
    for name in filter(looks_like_hub_id, named_inputs(release)):
        if name != release.target:
            yield f"The container has no hub cache, so vLLM will download {name}. Name its folder in dflash_vllm_args."
