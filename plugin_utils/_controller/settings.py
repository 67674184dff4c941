"""Checking the dflash_* variables against the argument spec of roles/dflash, and converting them."""

from __future__ import annotations

import contextlib
import difflib
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import yaml
from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._core.errors import DeployError, did_you_mean
from ...module_utils._core.files import Json
from ...module_utils._core.settings import LONGEST_DRAIN, SecretSettings
from ...module_utils._engines.abilities import ABILITIES
from .paths import ROLES

PREFIX = "dflash_"
SECRET = [entry.name for entry in fields(SecretSettings)]
# A rollback must work when the drafter, and whatever its settings look up, are gone.
_READ_BY_ROLLBACK = (
    "root",
    "instance",
    "rollback_to",
    "report_dir",
    "serial",
    "keep_releases",
    "start_timeout",
    "confirm_timeout",
    "drain_timeout",
    "balancers",
    "balancer_backend",
    "balancer_hooks",
    "take_out_last",
)
_ALSO_READ_BY = {
    "status": ("replace", "port"),
    "verify": ("replace", "port"),
    "logs": ("log_lines",),
    "prometheus": ("prometheus_targets",),
}


def _matching(pattern: str) -> Callable[[Any], object]:
    return lambda value: re.fullmatch(pattern, str(value))


def _are_hooks(hooks: Json) -> bool:
    are_words = (
        isinstance(argv, list) and argv and all(isinstance(word, str) for word in argv) for argv in hooks.values()
    )
    return set(hooks) in (set(), {"take_out", "put_back"}) and all(are_words)


_BALANCER = _matching(r"haproxy://([^/@\s]+:\d{1,5}|/.+)|https?://[^/@\s]+(/\S*)?")
_LOSABLE = ("model_names", *ABILITIES)
_BATCH = _matching(r"[1-9]\d*%?|0")
_RULES: dict[str, tuple[Callable[[Any], object], str]] = {
    "drafter_sha256": (_matching(r"(sha256:)?[0-9a-fA-F]{64}"), "64 hexadecimal digits"),
    "drafter_repo": (_matching(r"\w[\w.-]*/\w[\w.-]*"), "a hub id such as z-lab/Qwen3.6-27B-DFlash"),
    "port": (lambda port: 0 < port < 65536, "from 1 to 65535"),
    "api_key": (_matching(r"[ -~]+"), "printable ASCII on one line, as an HTTP header needs"),
    "vllm_version": (_matching(r"\d[\w.+!-]*"), "a version such as 0.35.0"),
    "vllm_env": (
        lambda env: all(re.fullmatch(r"[^=\0]+", str(name)) and not isinstance(env[name], dict | list) for name in env),
        "a dict of variable names and plain values",
    ),
    "probe_prompts": (
        lambda prompts: prompts and all(map(str.strip, prompts)),
        "a list of prompts, none empty",
    ),
    "probe_max_tokens": (lambda count: count >= 2, "at least 2"),
    "min_acceptance": (lambda length: 0 <= length < math.inf, "a number that is not negative"),
    "min_speedup": (lambda ratio: 0 <= ratio < math.inf, "a number that is not negative"),
    "may_lose": (lambda names: set(names) <= set(_LOSABLE), f"a list out of {', '.join(_LOSABLE)}"),
    "calibrate_timeout": (lambda seconds: seconds > 0, "a positive number of seconds"),
    "start_timeout": (lambda seconds: seconds > 0, "a positive number of seconds"),
    "confirm_timeout": (lambda seconds: seconds > 0, "a positive number of seconds"),
    "drain_timeout": (lambda seconds: 0 <= seconds <= LONGEST_DRAIN, f"from 0 to {LONGEST_DRAIN} seconds"),
    "log_lines": (lambda count: 0 < count <= 5000, "from 1 to 5000"),
    "prometheus_targets": (_matching(r"[^\0\n]+\.json"), "a path that ends in .json, as Prometheus requires"),
    "keep_releases": (lambda count: count >= 2, "at least 2"),
    "serial": (lambda sizes: sizes and all(map(_BATCH, sizes)), "batch sizes such as 2 or [1, 25%]"),
    "max_failures": (_matching(r"\d+%?"), "a number of hosts, or a percentage such as 10%"),
    "balancers": (
        lambda urls: all(map(_BALANCER, urls)),
        "a list of haproxy://HOST:PORT, haproxy:///SOCKET, or vllm-router's http://HOST:PORT",
    ),
    "balancer_hooks": (_are_hooks, "a dict of take_out and put_back, each a list of a program and its arguments"),
    "root": (_matching(r"[/~][^\0\n]*"), "an absolute path, or one that begins with ~"),
    "instance": (
        _matching(r"[a-z0-9][a-z0-9_-]{0,31}"),
        "up to 32 small letters, digits, dashes or underscores",
    ),
    "replace": (_matching(r"auto|nothing|[1-9]\d{0,4}"), "auto, nothing, or a port"),
    "rollback_to": (_matching(r"previous|nothing|[0-9a-f]{12}"), "previous, nothing, or a release's id"),
}
_TYPE_NAMES = {
    "str": "text (put it in quotes)",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a dict",
}


def argument_spec() -> dict[str, Json]:
    document = yaml.safe_load((ROLES / "dflash/meta/argument_specs.yml").read_text())
    options = document["argument_specs"]["main"]["options"]
    return {name.removeprefix(PREFIX): option for name, option in options.items()}


def _parsed(value: Any) -> Any:
    """`-e name=value` gives text whatever the type."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(yaml.YAMLError):
            return yaml.safe_load(str.__str__(value))
    return value


def _convert(value: Any, kind: str, name: str) -> Any:
    """Stricter than Ansible, which would split a prompt at its commas and take `true` for a port."""
    if kind == "bool":
        return boolean(value)
    if kind == "dict" and isinstance(value := _parsed(value), Mapping):
        return json.loads(json.dumps(value, default=str))
    if kind == "list":
        value = _parsed(value)
        if isinstance(value, str | int) and name != "probe_prompts":
            value = str(value).split(",")
        if isinstance(value, list | tuple):
            return [_convert(item, "str", name) for item in value]
    if kind in ("dict", "list") or isinstance(value, bool) or not isinstance(value, str | int | float):
        raise TypeError
    if kind == "str" and isinstance(value, float):
        # YAML has already turned the version 0.30 into 0.3.
        raise TypeError
    return {"str": str, "int": int, "float": float}[kind](str(value))


def _checked(name: str, value: Any, option: Json) -> Any:
    if value is None or (isinstance(value, str) and not value):
        value = option.get("default")
    if value is None:
        return None
    given = "" if name in SECRET else f", not {value!r}"
    try:
        converted = _convert(value, option["type"], name)
    except (TypeError, ValueError):
        raise DeployError(f"{PREFIX}{name} must be {_TYPE_NAMES[option['type']]}{given}.") from None
    if converted not in option.get("choices", [converted]):
        raise DeployError(f"{PREFIX}{name} must be one of {', '.join(option['choices'])}{given}.")
    if name in _RULES and not _RULES[name][0](converted):
        raise DeployError(f"{PREFIX}{name} must be {_RULES[name][1]}{given}.")
    return converted


def _read_by(operation: str) -> tuple[str, ...]:
    return (*_READ_BY_ROLLBACK, *_ALSO_READ_BY.get(operation, ()))


def _unknown_names(names: Iterable[str], known: list[str], operation: str) -> list[str]:
    def meant_for_us(name: str) -> bool:
        return name.startswith(PREFIX) or bool(difflib.get_close_matches(name, known, n=1, cutoff=0.88))

    strangers = [name for name in names if name not in known and not name.startswith("_")]
    problems = [
        f"{name} is not a setting.{did_you_mean(name.lower(), known)}"
        for name in sorted(strangers)
        if meant_for_us(name.lower())
    ]
    # A slip in a setting that only a deploy reads must not stand in the way of a rollback.
    suggestions = tuple(f" {PREFIX}{name}?" for name in _read_by(operation))
    return [problem for problem in problems if operation == "deploy" or problem.endswith(suggestions)]


def read_settings(names: Iterable[str], value_of: Callable[[str], Any], operation: str) -> Json:
    """Return every setting that may be shown, by its name without the prefix. Report all problems at once."""
    spec = argument_spec()
    problems = _unknown_names(names, [PREFIX + name for name in spec], operation)
    values = {}
    for name, option in spec.items():
        needed = operation == "deploy" or name in _read_by(operation)
        try:
            values[name] = _checked(name, value_of(PREFIX + name) if needed else None, option)
        except DeployError as error:
            problems.append(str(error))
    if operation == "deploy" and not problems and not values["drafter"]:
        problems.append("dflash_drafter is not set. Set it to the drafter's file, folder or hub id.")
    if problems:
        raise DeployError("\n".join(problems))
    if values["drafter_sha256"]:
        values["drafter_sha256"] = values["drafter_sha256"].removeprefix("sha256:").lower()
    return {name: value for name, value in values.items() if name not in SECRET}


def read_secret_settings(value_of: Callable[[str], Any]) -> Json:
    spec = argument_spec()
    return {name: _checked(name, value_of(PREFIX + name), spec[name]) for name in SECRET}
