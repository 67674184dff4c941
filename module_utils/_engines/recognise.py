"""Telling a server's command line from any other, and reading its settings as vLLM options."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import early_start_script, sglang, vllm
from .options import parse_options, read_options_file
from .translation import Translation

ENGINE_NAMES = {"sglang": "SGLang", "vllm": "vLLM"}
_ENTRY_POINTS = {
    ("sglang.launch_server",): "sglang",
    ("sglang.cli.main", "serve"): "sglang",
    ("sglang", "serve"): "sglang",
    ("vllm.entrypoints.openai.api_server",): "vllm",
    ("vllm.entrypoints.cli.main", "serve"): "vllm",
    ("vllm", "serve"): "vllm",
}

# vLLM's options that take several values, and those that take none.
_LISTS = re.compile(r"served-model-name|api-key|.*(modules|sizes|patterns|processors|domains|params|plugins|traces)")
_SWITCHES = re.compile(
    r"(enable|disable|no|skip|use|trust|enforce|allow|calculate)-.*|async-scheduling|language-model-only|ep|O\d"
)


@dataclass(frozen=True)
class ServerCommand:
    engine: str
    arguments: list[str]
    # What Python was told to run: a module's name, or a script's path.
    entry: str = ""
    is_module: bool = False

    def translate(self, cwd: Path, root: Path = Path("/")) -> Translation:
        """For a server in a container, `root` is where we see its files, and `cwd` lies below that."""
        positional, options = parse_options(self.arguments)
        if self.engine == "vllm" and not positional and "model" not in dict(options):
            positional, options = _take_late_model(options)
        options = [("model", model) for model in positional[:1]] + options
        # SGLang takes --config=FILE, and then does not read the file.
        if (config := dict(options).get("config")) and (self.engine == "vllm" or "--config" in self.arguments):
            # The later of two values wins, and the command line outranks the file.
            file = root / str(config).lstrip("/") if os.path.isabs(str(config)) else cwd / str(config)
            options = read_options_file(file) + [pair for pair in options if pair[0] != "config"]
        translate = sglang.translate if self.engine == "sglang" else vllm.carry_over
        return translate(options).with_paths_from(cwd)


def _take_late_model(options: list[tuple[str, object]]) -> tuple[list[str], list[tuple[str, object]]]:
    """Find the model of `vllm serve --port 8000 org/m`: the one word too many for the option before it."""
    for index, (name, value) in enumerate(options):
        kept: object
        if isinstance(value, list) and len(value) == 2 and not _LISTS.fullmatch(name):
            kept, model = value
        elif isinstance(value, str) and _SWITCHES.fullmatch(name):
            kept, model = True, value
        else:
            continue
        return [model], [*options[:index], (name, kept), *options[index + 1 :]]
    return [], options


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*t?", os.path.basename(program)))


def recognise(argv: Sequence[str]) -> ServerCommand | None:
    """Only the interpreter counts: sudo, tmux and the like merely have the command among their arguments."""
    if not argv or not is_python(argv[0]):
        return None
    rest, is_module = list(argv[1:]), False
    while rest and rest[0].startswith("-") and not rest[0].startswith("-c"):
        flag = rest.pop(0)
        is_module = is_module or bool(re.match(r"-[bBEIOPqsSuv]*m", flag))
        if flag in ("-W", "-X"):
            del rest[:1]
        elif flag.startswith("-m") and flag != "-m":
            rest.insert(0, flag[2:])
    if rest and os.path.basename(rest[0]) == early_start_script.FILE:
        del rest[0]
    words = (os.path.basename(rest[0]), *rest[1:]) if rest else ()
    for entry_point, engine in _ENTRY_POINTS.items():
        if words[: len(entry_point)] == entry_point:
            return ServerCommand(engine, list(words[len(entry_point) :]), rest[0], is_module)
    return None
