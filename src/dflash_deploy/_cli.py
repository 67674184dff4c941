"""The dflash-deploy command. Each subcommand imports what it needs, so that --help answers at once."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError

_BAD_INPUT = 2
_INTERRUPTED = 130


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dflash-deploy", description="Move GPU hosts from SGLang to vLLM with DFlash speculative decoding."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("demo", help="deploy and roll back on this machine's CPU, with a real vLLM")

    config = commands.add_parser("config", help="rebuild a drafter's config.json, and say which fields are guesses")
    check = commands.add_parser("check", help="read every tensor of a drafter, and say whether it is whole and sane")
    for command in (config, check):
        command.add_argument("drafter", type=_path, metavar="DRAFTER", help="a weights file, or a folder")
    config.add_argument("--target", type=_path, required=True, metavar="DIR", help="holds the target's config.json")
    config.add_argument("--repo", metavar="ID", help="the hub id that the weights came from")
    config.add_argument("--set", action="append", default=[], metavar="KEY=JSON", help="override a field")
    config.add_argument("--sibling", metavar="CONFIG", help="a similar drafter's config or hub id, to guess from")
    config.add_argument("--no-known", action="store_true", help="do without the table of known checkpoints")
    config.add_argument("--json", action="store_true", help="print the config, the guesses and each field's source")

    translate = commands.add_parser("translate", help="say an SGLang command in vLLM's terms, and what is dropped")
    translate.add_argument("--json", action="store_true", help="print the options and the dropped flags as JSON")
    translate.add_argument("words", nargs="+", metavar="SGLANG_COMMAND", help="put -- before it")
    return parser


def _run(arguments: argparse.Namespace) -> None:
    if arguments.command == "demo":
        from ._demo.main import run_demo

        run_demo()
    else:
        importlib.import_module(f"._{arguments.command}", __package__).run(arguments)


def main() -> None:
    arguments = _parser().parse_args()
    try:
        _run(arguments)
    except (DeployError, OSError) as error:
        print(f"dflash-deploy: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
