"""The settings with which a deploy would arrive at the release that is current."""

from __future__ import annotations

import contextlib
import json
from dataclasses import fields
from pathlib import Path

from .._core.arguments import Staged
from .._core.files import Json
from .._core.layout import Layout
from .._core.secrets import without_secrets
from .._core.setting import Declaration
from .._core.settings import Settings
from .._engines import vllm
from .._engines.options import load_yaml
from .._planning.plan import Placement, launch_environment
from .._records.instance import Instance
from .._records.labels import version_in_path
from .._records.release import Release
from .._records.state import Gate
from .._runtime.runtime import Runtime
from .._services.choose import choose_manager


def live_settings(instance: Instance) -> Json | None:
    """A setting that must stay at its default is null. What a deploy inherits, such as the port, is left out."""
    release = instance.current()
    if release is None or release.adopted:
        return None
    asked = dict(name.split("=", 1) for name in release.profile.overridden if name.startswith("dflash_"))
    options = [name for name in release.profile.overridden if not name.startswith("dflash_")]
    settings = {
        "dflash_speculation": None if release.drafter else False,
        "dflash_drafter": release.drafter,
        "dflash_drafter_remote_src": True if release.drafter else None,
        **dict.fromkeys(f"dflash_{name}" for name in ("drafter_sha256", "drafter_config", "calibrate")),
        **dict.fromkeys(f"dflash_{name}" for name in ("concurrency", "speculative_tokens", vllm.SCHEDULE)),
        **{name: load_yaml(value) for name, value in asked.items()},
        **_runtime(release, instance.layout),
        **_gate(instance.state().gate_of(release.id)),
        "dflash_device": None if release.footprint.gpus else "cpu",
        "dflash_service_manager": None if release.runner == choose_manager("auto") else release.runner,
        "dflash_vllm_args": {name: _option(release, name) for name in options},
        "dflash_vllm_env": _own_environment(release),
    }
    kept, left_out = without_secrets(settings, release.secrets())
    return {"release": release.id, "settings": kept, "left_out": left_out}


def _gate(gate: Gate | None) -> Json:
    defaults = {
        each.name: each.metadata[Declaration].default for each in fields(Settings) if Declaration in each.metadata
    }
    values = gate.as_settings() if gate else {}
    return {f"dflash_{name}": None if value == defaults[name] else value for name, value in values.items()}


def _runtime(release: Release, layout: Layout) -> Json:
    command, image = Path(release.launch.program), release.launch.image
    version = version_in_path(release) if layout.runtimes in command.parents else None
    return {
        "dflash_vllm_version": version,
        "dflash_vllm_command": None if version or image else str(command),
        "dflash_vllm_image": image and image.name,
        "dflash_container_args": (image and image.arguments) or None,
    }


def _option(release: Release, name: str) -> object:
    if name == vllm.SPECULATION:
        whole = vllm.json_option(release.options, name)
        return {key: value for key, value in whole.items() if (key, value) != ("model", release.drafter)} or None
    apart = {
        "model": release.target,
        "api-key": release.endpoint.api_key,
        "hf-token": release.launch.env.get("HF_TOKEN"),
    }
    word = {**release.options, **apart}.get(name, False if f"no-{name}" in release.options else None)
    # A number is written as one, provided that it makes the same word again.
    with contextlib.suppress(ValueError):
        if type(number := json.loads(str(word))) in (int, float) and json.dumps(number) == word:
            return number
    return word


def _own_environment(release: Release) -> Json:
    """Return what dflash_vllm_env has added to the inherited variables, or taken from them."""
    launch = release.launch
    staged = Staged("", "", "", 0, launch.program, None)
    placement = Placement(
        release.runner, launch.account, launch.cwd, Runtime.of(launch).launch, in_image=bool(launch.image)
    )
    inherited = vllm.keyed(launch_environment(release.profile, staged, placement, {}), release.endpoint)
    # The planner makes this variable from the option.
    has_token = "hf-token" in (*release.profile.options, *release.profile.overridden)
    names = {*inherited, *launch.env} - ({"HF_TOKEN"} if has_token else set())
    return {name: launch.env.get(name) for name in sorted(names) if launch.env.get(name) != inherited.get(name)}
