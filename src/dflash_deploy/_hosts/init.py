"""`dflash-deploy init`: look at the hosts, and write an inventory that says what was found."""

import argparse
import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator

import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.module_utils._models.hub_cache import looks_like_hub_id

from .._arguments import DEFAULT_INVENTORY
from .commands import end
from .invocation import Dumper, hosts_named, literally, playbook_for, settings_given
from .watching import Watch

# The options that say how a host is reached, and so belong in its inventory.
_VARIABLES = {
    "--user": "ansible_user",
    "--private-key": "ansible_private_key_file",
    "--ssh-common-args": "ansible_ssh_common_args",
    "--connection": "ansible_connection",
    "--become": "ansible_become",
    "--become-user": "ansible_become_user",
    "--become-method": "ansible_become_method",
}


def run(arguments: argparse.Namespace) -> None:
    if os.path.lexists(arguments.output):
        raise DeployError(f"{arguments.output} exists already, and was left as it is. Name another with --output.")
    shared: Json = {name: _findable(name, source) for name, source in settings_given(arguments).items()}
    for flag, _, value in (word.partition("=") for word in arguments.passed_on):
        shared.update({_VARIABLES[flag]: value or True} if flag in _VARIABLES else {})

    outcome = Watch(arguments.verbose > 0, is_quiet=True).run(playbook_for("survey", arguments))
    end(outcome, is_changing=False)
    found = outcome.surveys
    with arguments.output.open("x") as file:
        file.write(inventory_text(hosts_named(arguments.hosts), found, shared))
    if arguments.json:
        print(json.dumps({"inventory": str(arguments.output), "hosts": found}, indent=2))
    else:
        print(arguments.output.read_text())
    is_default = arguments.output == arguments.output.cwd() / DEFAULT_INVENTORY
    plan = "dflash-deploy plan" + ("" if is_default else f" -i {shlex.quote(str(arguments.output))}")
    print(f"Wrote {arguments.output}. Next: {plan}", file=sys.stderr)


def _findable(name: str, source: str) -> str:
    if os.path.exists(path := os.path.abspath(os.path.expanduser(source))):
        return path
    if not looks_like_hub_id(source):
        raise DeployError(f"The {name.removeprefix('dflash_')} {source} does not exist here, and is no hub id.")
    return source


def inventory_text(hosts: dict[str, Json], found: dict[str, Json], shared: Json) -> str:
    lines = ["# The model, address, key and GPUs come from the server that is running.", "gpu_hosts:", "  hosts:"]
    for name, survey in found.items():
        lines += [f"    # {' '.join(filter(str.isprintable, each.split()))}" for each in _described(survey)]
        lines.append(f"    {_entry(name, None).removesuffix(' null')}")
        lines += [f"      {line}" for line in _own_settings(hosts[name], survey, shared)]
    lines += ["  vars:", *(f"    {_entry(name, value)}" for name, value in shared.items())]
    if "dflash_drafter" not in shared:
        lines += ["    # Fill this in: a file or folder on this machine, or a hub id.", "    dflash_drafter:"]
    lines += ["    # Measure the config's guessed fields before the cutover.", "    # dflash_calibrate: true"]
    return "\n".join([*lines, ""])


def _entry(name: str, value: object) -> str:
    return yaml.dump({name: literally(value)}, Dumper=Dumper, width=sys.maxsize, allow_unicode=True).rstrip()


def _described(survey: Json) -> Iterator[str]:
    cards = Counter(gpu["name"] for gpu in survey["gpus"])
    yield ", ".join(f"{count} x {name}" for name, count in cards.items()) or survey["no_gpus"] or "No GPU."
    for server in survey["servers"]:
        yield f"{server['engine']} on port {server['port']}, as {server['user']}: {server['model']}"


def _own_settings(given: Json, survey: Json, shared: Json) -> Iterator[str]:
    yield from (_entry(name, value) for name, value in given.items())
    if survey["needs_root"] and "ansible_become" not in shared:
        yield "ansible_become: true  # to stop that server"
    if not survey["gpus"]:
        yield "# dflash_device: cpu  # to do without a GPU"
    if len(survey["servers"]) > 1:
        yield f"# dflash_replace: {survey['servers'][0]['port']}  # choose one of these ports"
    if not survey["servers"] and "dflash_target" not in shared:
        yield "# dflash_target: Qwen/Qwen3.6-27B  # needed, since no server runs here"
