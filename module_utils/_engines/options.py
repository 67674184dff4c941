"""Command-line options as a dict, in both directions."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json

_FLAG = re.compile(r"--?[A-Za-z]")


def option_name(flag: str) -> str:
    """Both engines take dashes and underscores alike, but not inside a dotted JSON key."""
    name, dot, key = flag.lstrip("-").partition(".")
    return name.replace("_", "-") + dot + key


def parse_options(words: Sequence[str]) -> tuple[list[str], list[tuple[str, object]]]:
    """Return the positional words that are plainly so, and each option in order: True, a string or a list."""
    positional: list[str] = []
    options: list[tuple[str, list[str]]] = []
    open_values = positional
    for word in words:
        flag, equals, value = word.partition("=")
        if _FLAG.match(flag) and " " not in flag:
            options.append((option_name(flag), [value] if equals else []))
            open_values = positional if equals else options[-1][1]
        else:
            open_values.append(word)
    return positional, [(name, values[0] if len(values) == 1 else values or True) for name, values in options]


def to_words(options: Json) -> list[str]:
    """Render options for vLLM. Null and false leave an option out."""
    words = []
    for name, value in options.items():
        if value is None or value is False or value == []:
            continue
        values = [] if value is True else value if isinstance(value, list) else [value]
        words += [f"--{name}", *(item if isinstance(item, str) else json.dumps(item) for item in values)]
    return words


def read_options_file(path: Path) -> list[tuple[str, object]]:
    """Read an engine's --config file. Hosts may lack a YAML library, so only flat files are understood."""
    options: dict[str, list[str]] = {}
    name = ""
    try:
        for line in path.read_text(encoding="utf-8-sig").splitlines():
            if entry := re.fullmatch(r"([\w.-]+)\s*:(\s.*)?", line):
                name = option_name(entry[1])
                options[name] = _scalars(entry[2] or "")
            elif name and (item := re.fullmatch(r"\s*-(\s.*)", line)):
                options[name] += _scalars(item[1])
            elif line.partition("#")[0].strip() not in ("", "---"):
                raise ValueError(f"the value of {name or 'its first entry'} is nested")
    except (OSError, ValueError) as error:
        raise DeployError(
            f"The running server's settings cannot be read from {path}: {error}. Write one `name: value` "
            "to a line, with nested values as quoted JSON; the server need not be restarted."
        ) from error
    switches = {"true": True, "yes": True, "false": False, "no": False, "null": False}
    settings = {
        name: switches.get(values[0].lower(), values[0]) if len(values) == 1 else values
        for name, values in options.items()
    }
    return [(name, value) for name, value in settings.items() if value]


def _scalars(text: str) -> list[str]:
    text = text.strip()
    if text[:1] in ("'", '"'):
        return shlex.split(text, comments=True)[:1]
    text = re.sub(r"(^|\s+)#.*", "", text)
    if text.startswith("["):
        return [value for item in text.strip("[]").split(",") for value in _scalars(item)]
    return [text] if text else []
