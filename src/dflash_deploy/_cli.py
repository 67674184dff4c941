"""The dflash-deploy command. Each subcommand imports what it needs, so that --help answers at once."""

import importlib
import os
import signal
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError, require_linux_controller

from ._arguments import parse

_BAD_INPUT = 2


def main() -> None:
    arguments = parse()
    try:
        # The commands that only read files need no more than POSIX.
        if arguments.module.startswith(("._hosts", "._demo")) or os.name != "posix":
            require_linux_controller()
        importlib.import_module(arguments.module, __package__).run(arguments)
    except BrokenPipeError:
        # As when piped into head. Python would complain once more as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (DeployError, OSError) as error:
        print(f"dflash-deploy: {error}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
