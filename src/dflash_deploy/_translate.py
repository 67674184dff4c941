"""`dflash-deploy translate`: a pasted SGLang command as vLLM's options."""

import argparse
import itertools
import json
import re
import shlex
import sys
from pathlib import Path

import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.secrets import MASK, is_secret, redact
from ansible_collections.dflash.deploy.plugins.module_utils._engines.recognise import ServerCommand, recognise

_END_OF_COMMAND = re.compile(r"[\d&]?>.*|<|[|&;]+")
# shlex would take a # inside a word for a comment, and a ; for part of the word before it.
_SHELL = re.compile(r"""('[^']*'|"(?:\\.|[^"\\])*"|\\.)|((?<!\S)#.*)|(?<!\S)\d>|[;&|<>]|\n(?=[^\s-])""")
# What a web page or a word processor makes of two hyphens.
_LONG_DASH = re.compile(r"^[\u2013\u2014]-?(?=[a-z])")
_LIST_OPTIONS = ("lora-modules", "allowed-media-domains")
_TEXT_OPTIONS = ("model", "served-model-name", "tokenizer", "revision", "host", "master-addr")


def run(arguments: argparse.Namespace) -> None:
    translation = _command_in(arguments.words).translate(Path.cwd())
    for name, value in translation.options.items():
        # The words are not shown, since one may be a key.
        if isinstance(value, list) and name not in _LIST_OPTIONS:
            raise DeployError(f"The command has {len(value)} words where {name} is set. Check its dashes and quotes.")
    if not isinstance(translation.options.get("model"), str):
        raise DeployError("The command names no model. Paste all of it, with its --model-path.")
    options = {name: _shown(name, value) for name, value in translation.options.items()}
    if arguments.json:
        print(json.dumps({"vllm_args": options, "dropped": translation.dropped}, indent=2))
        return
    print(yaml.safe_dump(options, allow_unicode=True), end="")
    for flag, reason in translation.dropped.items():
        print(f"Dropped {flag}: {reason}.", file=sys.stderr)


def _command_in(words: list[str]) -> ServerCommand:
    """Look past whatever starts the server, such as variables, nohup or `docker run`, and inside quotes."""
    words = [_LONG_DASH.sub("--", word.lstrip()) for word in words if word.strip(" \\\r\n")]
    for start in range(len(words)):
        command = recognise(["python", *words[start:]])
        if command and command.engine == "sglang":
            return ServerCommand("sglang", list(itertools.takewhile(_is_argument, command.arguments)))
    if words and words[0].startswith("--"):
        return ServerCommand("sglang", words)
    for word in words:
        if "sglang" in word and len(inner := _split(word)) > 1:
            return _command_in(inner)
    raise DeployError(
        "That is no SGLang command. Put -- and then the line with `python -m sglang.launch_server` or `sglang serve`."
    )


def _is_argument(word: str) -> bool:
    return not _END_OF_COMMAND.fullmatch(word)


def _split(text: str) -> list[str]:
    text = re.sub(r"\\[ \t]*\r?\n|\xa0", " ", text)
    try:
        return shlex.split(_SHELL.sub(lambda found: found[1] or ("" if found[2] else " ; "), text))
    except ValueError as error:
        raise DeployError(f"The command cannot be read: {error}. Paste all of it.") from error


def _shown(name: str, value: object) -> object:
    if is_secret(name):
        return MASK
    if not isinstance(value, str):
        return value
    is_number = value.isascii() and value.isdigit() and name not in _TEXT_OPTIONS
    return int(value) if is_number else redact(value)
