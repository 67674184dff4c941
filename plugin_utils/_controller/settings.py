"""Checking the dflash_* variables against their declarations, and converting them."""

import contextlib
import difflib
import json
import re
import reprlib
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import yaml
from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean

from ...module_utils._core.container_args import ContainerArgs
from ...module_utils._core.errors import DeployError, did_you_mean
from ...module_utils._core.files import Json
from ...module_utils._core.setting import DEPLOY, Declaration
from ...module_utils._core.settings import SecretSettings, Settings
from ...module_utils._engines import vllm
from ...module_utils._engines.options import load_yaml

PREFIX = "dflash_"
SECRET = [entry.name for entry in fields(SecretSettings)]
SECRET_VARIABLES = [PREFIX + name for name in SECRET]
_FIELDS = {each.name: each for each in (*fields(Settings), *fields(SecretSettings)) if Declaration in each.metadata}
DECLARED: dict[str, Declaration] = {name: each.metadata[Declaration] for name, each in _FIELDS.items()}
_KNOWN = [PREFIX + name for name in DECLARED]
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
    return {"Json": "dict"}.get(annotation, annotation.partition("[")[0])


def _parsed(value: Any) -> Any:
    """`-e name=value` gives text whatever the type."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        with contextlib.suppress(yaml.YAMLError):
            return load_yaml(str.__str__(value))
    return value


def _convert(value: Any, kind: str, name: str) -> Any:
    """Stricter than Ansible, which would split a prompt at its commas and take `true` for a port."""
    if kind == "bool":
        return boolean(value)
    if kind == "dict" and isinstance(value := _parsed(value), Mapping):
        return json.loads(json.dumps(value, default=str))
    if kind == "list":
        value = _parsed(value)
        if isinstance(value, list) and name == vllm.SCHEDULE:
            return json.loads(json.dumps(value, default=str))
        if isinstance(value, str) and name in ("tune_drafters", "container_args"):
            value = [value] if name == "tune_drafters" else shlex.split(value)
        if isinstance(value, str | int) and name != "probe_prompts":
            value = str(value).split(",")
        if isinstance(value, list | tuple):
            return [_item(item, place, name) for place, item in enumerate(value, 1)]
    if kind in ("dict", "list") or isinstance(value, bool) or not isinstance(value, str | int | float):
        raise TypeError
    if kind == "str" and isinstance(value, float):
        # YAML has already turned the version 0.30 into 0.3.
        raise TypeError
    return {"str": str, "int": int, "float": float}[kind](str(value))


def _item(item: Any, place: int, name: str) -> Any:
    try:
        return _convert(item, "str", name)
    except TypeError:
        raise _wrong(name, item, "text or a whole number", f"item {place}") from None


def _wrong(name: str, value: Any, wording: str, part: str | None = None) -> DeployError:
    """`part` is the item or entry that has this value, such as "item 2"."""
    brief = reprlib.Repr()
    brief.maxstring = 100
    # A URL may have a password in it.
    shown = brief.repr(json.loads(re.sub(r'(?<=://)[^/"]*@', "***@", json.dumps(value, default=str, skipkeys=True))))
    is_hidden = name in (*SECRET, "container_args")
    if part:
        found = f" in each {part.split()[0]}, but {part} is {'not' if is_hidden else shown}"
    else:
        found = "" if is_hidden else f", not {shown}"
    return DeployError(f"{PREFIX}{name} must be {wording}{found}.")


def _several_keys(value: Any) -> list[Any] | None:
    """Text counts as a list only if it has two items or more, since a key may look like anything."""
    parsed = _parsed(value)
    return list(parsed) if isinstance(parsed, list | tuple) and (parsed is value or len(parsed) > 1) else None


def checked(name: str, value: Any) -> Any:
    if name == "api_key" and (keys := _several_keys(value)) is not None:
        return vllm.joined_keys([_checked(name, key) for key in keys])
    return _checked(name, value)


def _checked(name: str, value: Any) -> Any:
    declared = DECLARED[name]
    if value is None or (isinstance(value, str) and not value):
        value = declared.default
    if value is None:
        return None
    try:
        converted = _convert(value, type_of(name), name)
    except (TypeError, ValueError):
        raise _wrong(name, value, _TYPE_NAMES[type_of(name)]) from None
    if declared.choices and converted not in declared.choices:
        raise _wrong(name, value, f"one of {', '.join(declared.choices)}")
    if declared.rule and not declared.rule.allows(converted):
        raise _wrong(name, value, declared.rule.wording)
    if declared.rule and (each := declared.rule.each):
        is_dict = isinstance(converted, dict)
        for place, item in converted.items() if is_dict else enumerate(converted, 1):
            if place not in declared.rule.exempt and not each.allows(item):
                raise _wrong(name, item, each.wording, f"{'entry' if is_dict else 'item'} {place}")
    if name == "container_args":
        ContainerArgs(converted).check()
    return converted.removeprefix("sha256:").lower() if name == "drafter_sha256" else converted


def _resembles_a_setting(name: str) -> bool:
    return bool(difflib.get_close_matches(name.lower(), _KNOWN, n=1, cutoff=0.88))


def _is_meant_for_us(name: str) -> bool:
    """Our prefix, or a slip in it. A name that has more before it or within it, such as my_dflash_port, is not ours."""
    if name.startswith(PREFIX):
        return True
    words, ours = re.split("[-_]", name.lower()), PREFIX.removesuffix("_")
    if "".join(words) in (known.replace("_", "") for known in _KNOWN):
        return not name.startswith("_")
    is_near = words[0][:1] == ours[0] and difflib.SequenceMatcher(None, words[0], ours).ratio() > 0.8
    return (set(words[0]) == set(ours) or (is_near and ours not in words[0])) and _resembles_a_setting(name)


def _unknown(name: str) -> str:
    return f"{name} is not a setting.{did_you_mean(name.lower(), _KNOWN)}"


def lookalikes(names: Iterable[str]) -> list[str]:
    """Return a warning for each name, such as flash_port, that may be a slip or may be someone else's."""
    strangers = (name for name in names if "dflash" not in name.lower() and _resembles_a_setting(name))
    return [f"{_unknown(name)} It is ignored." for name in sorted(strangers) if not _is_meant_for_us(name)]


def _unknown_names(names: Iterable[str], operation: str) -> list[str]:
    problems = [_unknown(name) for name in sorted(names) if name not in _KNOWN and _is_meant_for_us(name)]
    # A slip in a setting that only a deploy reads must not stand in the way of a rollback.
    suggestions = tuple(f" {PREFIX}{name}?" for name, declared in DECLARED.items() if operation in declared.read_by)
    return [problem for problem in problems if operation in DEPLOY or problem.endswith(suggestions)]


def read_settings(names: Iterable[str], value_of: Callable[[str], Any], operation: str) -> Json:
    """Return every setting that may be shown, by its name without the prefix. Report all problems at once."""
    problems = _unknown_names(names, operation)
    values = {}
    for name, declared in DECLARED.items():
        try:
            values[name] = checked(name, value_of(PREFIX + name) if operation in declared.read_by else None)
        except DeployError as error:
            problems.append(str(error))
    if operation in DEPLOY and not problems:
        values["speculation"] &= not vllm.turns_speculation_off(values["vllm_args"])
        if values["vllm_image"]:
            values["vllm_command"] = None
        if operation == "tune":
            # It may have been turned off on the advice of an earlier tune.
            values["speculation"] = any(map(int, values["tune_tokens"] or [1]))
        if values["speculation"] and not values["drafter"]:
            problems.append("dflash_drafter is not set. Set it to the drafter's file, folder or hub id.")
    if problems:
        raise DeployError("\n".join(problems))
    return {name: value for name, value in values.items() if name not in SECRET}


def settings_for_report(value_of: Callable[[str], Any]) -> Json:
    """Return the defaults, and where the report goes: enough for a run that goes no further."""
    values = {name: checked(name, None) for name in DECLARED if name not in SECRET}
    with contextlib.suppress(DeployError):
        values["report_dir"] = checked("report_dir", value_of(f"{PREFIX}report_dir"))
    return values


def read_secret_settings(value_of: Callable[[str], Any]) -> Json:
    return {name: checked(name, value_of(PREFIX + name)) for name in SECRET}


def read_api_key(value_of: Callable[[str], Any]) -> str | None:
    """Return the key that the inventory names. A locked vault or a slip must not stand in the way of a rollback."""

    def read(name: str) -> Any:
        return checked(name, value_of(PREFIX + name))

    for source in (
        lambda: vllm.endpoint_of({"api-key": vllm.normalise(read("vllm_args")).get("api-key")}).api_key,
        lambda: read("api_key"),
        lambda: read("vllm_env").get("VLLM_API_KEY"),
    ):
        with contextlib.suppress(AnsibleError, DeployError):
            if key := source():
                return str(key)
    return None
