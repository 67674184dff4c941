"""The command line of agent.pyz."""

import argparse
import json
import pkgutil
import sys
from pathlib import Path

from .._core import payload
from .._core.errors import DeployError
from .._core.layout import Layout
from .._cutover.stopping import remove_abandoned_container
from .._records.group import Group
from .._records.instance import Instance
from .._services.handover import receive
from .._services.log_rotation import rotate_while_open
from .following import follow
from .healing import Watcher
from .launching import become_server
from .watch import watch

PAYLOAD = "payload.json"


def _take_part(instance: Instance) -> None:
    if group := Group.of(instance):
        Watcher(instance, group).run() if group.is_head else follow(instance, group)


def main() -> None:
    parser = argparse.ArgumentParser(description="The part of dflash-deploy that stays on the host.")
    commands = parser.add_subparsers(dest="command", required=True)
    launch = commands.add_parser("launch", help="become a release's server")
    removal = commands.add_parser("remove-container", help="remove a container whose client has ended")
    guard = commands.add_parser("guard", help="see a pending cutover to its end")
    group = commands.add_parser("group", help="keep a model group whole as its head, or follow that")
    rotation = commands.add_parser("keep-log", help="rotate a restored server's log while it runs")
    for command in (launch, removal, guard, group, rotation):
        command.add_argument("instance")
    for command in (launch, removal, rotation):
        command.add_argument("release")
    receiver = commands.add_parser("receive", help="become a server that is started early, or restored in a terminal")
    receiver.add_argument("address")
    receiver.add_argument("--detach", action="store_true")
    arguments = parser.parse_args()
    if arguments.command == "receive":
        receive(arguments.address, arguments.detach)
    instance = Instance(Layout(Path(sys.argv[0]).absolute().parent), arguments.instance)
    try:
        if arguments.command in ("guard", "group"):
            payload.receive(json.loads(pkgutil.get_data(__name__, PAYLOAD) or ""))
            (watch if arguments.command == "guard" else _take_part)(instance)
        elif arguments.command == "keep-log":
            rotate_while_open(instance, arguments.release)
        else:
            remove_abandoned_container(instance, release := instance.release(arguments.release))
            if arguments.command == "launch":
                become_server(instance, release)
    except (DeployError, OSError) as error:
        sys.exit(f"dflash-deploy: error: {error}")
