"""How one release differs from another: a list of `what`, `from` and `to`, with every secret masked."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

from .._core.files import Json
from .._core.secrets import MASK, is_secret, may_be_secret, redact
from .._core.serial import to_json
from .._drafter.spelling import HOLDS_GUESSES
from .._engines.vllm import EVERY_KEY, PER_REQUEST_METRICS, SPECULATION
from .labels import Labels
from .release import Image, Release, describe
from .state import Gate

_WITH_SPECULATION = (SPECULATION, PER_REQUEST_METRICS)
_DRAFT_TOKENS = "num_speculative_tokens"


def changes_between(old: Release | None, new: Release | None, labels: Labels, config: Json | None = None) -> list[Json]:
    """`config` is the new drafter's, where it may not be on the disk yet."""
    if old and new and not old.adopted and not new.adopted:
        before, after = _launch(old, labels), _launch(new, labels)
        if before["vLLM"] == after["vLLM"]:
            before["vLLM"], after["vLLM"] = old.launch.program, new.launch.program
        found = [*_speculation(old, new, labels, config), *_differences(before, after)]
    else:
        found = _differences({"server": describe(old)}, {"server": describe(new)})
        found += _differences(_endpoint(old), _endpoint(new)) if old and new else []
    secrets = [secret for release in (old, new) if release for secret in release.secrets()]
    return [{**each, **{side: _masked(each["what"], each[side], secrets) for side in ("from", "to")}} for each in found]


def gate_changes(old: Gate, new: Gate) -> list[Json]:
    return [{**each, "what": f"dflash_{each['what']}"} for each in _differences(old.as_settings(), new.as_settings())]


def draft_tokens(release: Release) -> int | None:
    return _options(release).get(f"{SPECULATION}.{_DRAFT_TOKENS}")


def drafter_config(release: Release) -> Json:
    with contextlib.suppress(OSError, ValueError):
        if release.drafter:
            return dict(json.loads(Path(release.drafter, "config.json").read_bytes()))
    return {}


def _differences(old: Json, new: Json) -> list[Json]:
    names = [name for name in {**new, **old} if old.get(name) != new.get(name)]
    return [{"what": name, "from": old.get(name), "to": new.get(name)} for name in names]


def _masked(name: str, value: object, secrets: list[str]) -> object:
    text = value if isinstance(value, str) else json.dumps(value)
    shown = redact(text, secrets)
    if value is not None and (is_secret(name) or may_be_secret(name, shown)):
        return MASK
    return value if shown == text else shown


def _flattened(name: str, value: object) -> Json:
    if not isinstance(value, dict) or not value:
        return {name: value}
    return {key: item for part, inner in value.items() for key, item in _flattened(f"{name}.{part}", inner).items()}


def _options(release: Release) -> Json:
    options: Json = {}
    for name, value in release.options.items():
        with contextlib.suppress(TypeError, ValueError):
            value = json.loads(value)
        options.update(_flattened(name, value))
    return options


def _endpoint(release: Release) -> Json:
    return {"key": release.endpoint.api_key, "host": release.endpoint.listen, "port": release.endpoint.port}


def _launch(release: Release, labels: Labels) -> Json:
    launch = release.launch
    # PATH begins with vLLM's own folder, which has a line to itself.
    path = launch.env.get("PATH", "").removeprefix(f"{os.path.dirname(launch.program)}:")
    return {
        "vLLM": labels.version(release) or launch.program,
        "target": release.target,
        **_endpoint(release),
        **{name: value for name, value in _options(release).items() if not name.startswith(_WITH_SPECULATION)},
        **{
            name: value
            for name, value in {**launch.env, "PATH": path or None}.items()
            if name not in ("VLLM_API_KEY", EVERY_KEY)
        },
        "user": launch.user.name,
        "service manager": release.runner,
        **(_container(launch.image) if launch.image else {}),
    }


def _container(image: Image) -> Json:
    return {
        "image": image.name,
        "container engine": image.engine.name,
        "GPUs granted by": image.gpus_by,
        "network": to_json(image.network) or "host",
        "dflash_container_args": image.arguments or None,
    }


def _speculation(old: Release, new: Release, labels: Labels, config: Json | None) -> list[Json]:
    if not (old.drafter and new.drafter):
        drafts = {"drafter": labels.drafter(new), _DRAFT_TOKENS: draft_tokens(new)}
        return _differences({"speculation": bool(old.drafter)}, {"speculation": bool(new.drafter), **drafts})

    def options(release: Release) -> Json:
        own = {name: value for name, value in _options(release).items() if name.startswith(f"{SPECULATION}.")}
        if own.get(f"{SPECULATION}.model") == release.drafter:
            del own[f"{SPECULATION}.model"]
        return {_DRAFT_TOKENS: own.pop(f"{SPECULATION}.{_DRAFT_TOKENS}", None), **own}

    def fields(config: Json) -> Json:
        return _flattened("drafter_config", {name: value for name, value in config.items() if name != HOLDS_GUESSES})

    found = []
    if old.drafter != new.drafter:
        before, after = labels.drafter(old), labels.drafter(new)
        if before == after:
            found = _differences(fields(drafter_config(old)), fields(config or drafter_config(new)))
            # The same file may have been written again.
            before, after = (f"{before} ({Path(str(each.drafter)).name})" for each in (old, new))
        found = found or _differences({"drafter": before}, {"drafter": after})
    return found + _differences(options(old), options(new))
