"""The dflash-deploy command. Each subcommand imports what it needs, so that --help answers at once."""

from __future__ import annotations

import argparse
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError

_BAD_INPUT = 2
_INTERRUPTED = 130


def _demo(arguments: argparse.Namespace) -> None:
    from ._demo.main import run_demo

    run_demo()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dflash-deploy",
        description="Move GPU hosts from SGLang to vLLM with DFlash speculative decoding.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="deploy and roll back on this machine's CPU, with a real vLLM")
    demo.set_defaults(run=_demo)
    return parser


def main() -> None:
    arguments = _parser().parse_args()
    try:
        arguments.run(arguments)
    except (DeployError, OSError) as error:
        print(f"dflash-deploy: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
