"""Checking the dflash_* variables against their declarations, and converting them."""

import contextlib
import difflib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import yaml
from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._core.errors import DeployError, did_you_mean
from ...module_utils._core.files import Json
from ...module_utils._core.setting import Declaration
from ...module_utils._core.settings import SecretSettings, Settings

PREFIX = "dflash_"
SECRET = [entry.name for entry in fields(SecretSettings)]
_FIELDS = {each.name: each for each in (*fields(Settings), *fields(SecretSettings)) if Declaration in each.metadata}
DECLARED: dict[str, Declaration] = {name: each.metadata[Declaration] for name, each in _FIELDS.items()}
_TYPE_NAMES = {
    "str": "text (put it in quotes)",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "list": "a list",
    "dict": "a dict",
}


def type_of(name: str) -> str:
    """Return Ansible's name for the setting's type."""
    annotation = str(_FIELDS[name].type).removesuffix(" | None")
    return {"Json": "dict", "list[str]": "list"}.get(annotation, annotation)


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


def checked(name: str, value: Any) -> Any:
    declared = DECLARED[name]
    if value is None or (isinstance(value, str) and not value):
        value = declared.default
    if value is None:
        return None
    given = "" if name in SECRET else f", not {value!r}"
    try:
        converted = _convert(value, type_of(name), name)
    except (TypeError, ValueError):
        raise DeployError(f"{PREFIX}{name} must be {_TYPE_NAMES[type_of(name)]}{given}.") from None
    if declared.choices and converted not in declared.choices:
        raise DeployError(f"{PREFIX}{name} must be one of {', '.join(declared.choices)}{given}.")
    if declared.rule and not declared.rule.allows(converted):
        raise DeployError(f"{PREFIX}{name} must be {declared.rule.wording}{given}.")
    return converted.removeprefix("sha256:").lower() if name == "drafter_sha256" else converted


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
    suggestions = tuple(f" {PREFIX}{name}?" for name, declared in DECLARED.items() if operation in declared.read_by)
    return [problem for problem in problems if operation == "deploy" or problem.endswith(suggestions)]


def read_settings(names: Iterable[str], value_of: Callable[[str], Any], operation: str) -> Json:
    """Return every setting that may be shown, by its name without the prefix. Report all problems at once."""
    problems = _unknown_names(names, [PREFIX + name for name in DECLARED], operation)
    values = {}
    for name, declared in DECLARED.items():
        try:
            values[name] = checked(name, value_of(PREFIX + name) if operation in declared.read_by else None)
        except DeployError as error:
            problems.append(str(error))
    if operation == "deploy" and not problems and not values["drafter"]:
        problems.append("dflash_drafter is not set. Set it to the drafter's file, folder or hub id.")
    if problems:
        raise DeployError("\n".join(problems))
    return {name: value for name, value in values.items() if name not in SECRET}


def read_secret_settings(value_of: Callable[[str], Any]) -> Json:
    return {name: checked(name, value_of(PREFIX + name)) for name in SECRET}
