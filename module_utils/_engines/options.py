"""Command-line options as a dict, in both directions."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json

_FLAG = re.compile(r"--?[A-Za-z]")
# vLLM turns these on by itself, so leaving one out does not turn it off.
_ON_BY_DEFAULT = (
    *("enable-prefix-caching", "enable-chunked-prefill", "async-scheduling", "enable-flashinfer-autotune"),
    *("use-tqdm-on-load", "enable-log-deltas", "scheduler-reserve-full-isl"),
)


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
    """Render options for vLLM. Null leaves an option out, and so does false where that turns it off."""
    words = []
    for name, value in options.items():
        if value is False and name in _ON_BY_DEFAULT:
            words.append(f"--no-{name}")
        if value is None or value is False or value == []:
            continue
        values = [] if value is True else value if isinstance(value, list) else [value]
        words += [f"--{name}", *(item if isinstance(item, str) else json.dumps(item) for item in values)]
    return words


def read_options_file(path: Path) -> list[tuple[str, object]]:
    """Read an engine's --config file as the words that the engine makes of it."""
    # The controller sends it, so it cannot be imported before the module has its arguments.
    import yaml

    try:
        # A date becomes text, as it does for the engine.
        settings = json.loads(json.dumps(yaml.safe_load(path.read_bytes()) or {}, default=str))
        if not isinstance(settings, dict):
            raise ValueError("it holds no `name: value` entries")
    except (OSError, TypeError, ValueError, yaml.YAMLError) as error:
        # PyYAML's own message quotes the line, which may hold a key.
        mark = getattr(error, "context_mark", None) or getattr(error, "problem_mark", None)
        cause = f"line {mark.line + 1} is not valid YAML" if mark else error
        raise DeployError(
            f"The running server's settings cannot be read from {path}: {cause}. Mend that file; the server need "
            "not be restarted."
        ) from None
    options: list[tuple[str, object]] = []
    for name, value in settings.items():
        if words := to_words({option_name(name): value}):
            flag, *values = words
            options.append((option_name(flag), values[0] if len(values) == 1 else values or True))
    return options
