"""Print what a tree offers its users, one promise to a line: python surface.py TREE, with its code on PYTHONPATH.

Names that begin with an underscore are private, and are left out.
"""

import argparse
import contextlib
import importlib
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import yaml

PLUGINS = "ansible_collections.dflash.deploy.plugins"


def public(tree, pattern):
    return [path for path in sorted(tree.glob(pattern)) if not any(map(is_private, path.relative_to(tree).parts))]


def is_private(name):
    return name.startswith("_")


def read(path):
    return yaml.safe_load(path.read_text())


def arguments_of(function, call):
    """Return what `call` first passes to a function, and go no further."""
    with mock.patch(function, autospec=True, side_effect=SystemExit) as spy, contextlib.suppress(SystemExit):
        call()
    return spy.call_args


def options(owner, specs, where=""):
    for name, spec in specs.items():
        option = f"{owner} option {name}{where}"
        yield from [f"{owner} requires {name}"] * spec.get("required", False)
        kind = " of ".join(filter(None, (spec.get("type", "str"), spec.get("elements"))))
        limit = ", one of its choices" if "choices" in spec else ""
        yield f"{option} has type {kind}{limit}, by default {json.dumps(spec.get('default'))}"
        yield from (f"{option} takes {choice}" for choice in spec.get("choices", []))


def playbooks(tree):
    yield from (
        f"playbook {path.relative_to(tree)}" for path in public(tree, "*.yml") + public(tree, "playbooks/*.yml")
    )
    command = [Path(sys.executable).with_name("ansible-playbook"), "--list-tags", "deploy.yml"]
    listed = subprocess.check_output([*command, "-i", "inventory/one-host.yml"], cwd=tree, input="", text=True)
    for tags in re.findall(r"TASK TAGS: \[(.*)\]", listed):
        yield from (f"playbook deploy.yml tag {tag}" for tag in tags.split(", ") if tag)


def roles(tree):
    yield from (f"role {path.parts[-3]} entry point {path.stem}" for path in public(tree, "roles/*/tasks/*.yml"))
    for path in public(tree, "roles/*/defaults/main.yml"):
        defaults = {name: value for name, value in read(path).items() if not is_private(name)}
        yield from (f"role {path.parts[-3]} sets {name} to {json.dumps(value)}" for name, value in defaults.items())
    for path in public(tree, "roles/*/meta/argument_specs.yml"):
        yield from options(f"role {path.parts[-3]}", read(path)["argument_specs"]["main"].get("options", {}))


def documented(kind, module):
    name, page = f"{kind} {module.__name__.rpartition('.')[2]}", yaml.safe_load(module.DOCUMENTATION)
    yield name
    for fragment in page.get("extends_documentation_fragment", []):
        file, _, part = fragment.removeprefix("dflash.deploy.").partition(".")
        fragments = importlib.import_module(f"{PLUGINS}.doc_fragments.{file}").ModuleDocFragment
        yield from options(name, yaml.safe_load(getattr(fragments, part.upper() or "DOCUMENTATION"))["options"])
    yield from options(name, page.get("options") or {})
    yield from (f"{name} returns {key}" for key in yaml.safe_load(getattr(module, "RETURN", "")) or {})


def modules(tree):
    for path in public(tree, "library/*.py"):
        module = f"{PLUGINS}.modules.{path.stem}"
        # What the code takes counts as well as what its page says. An action plugin's module has only a page.
        run = arguments_of(
            "ansible.module_utils.basic.AnsibleModule.__init__",
            lambda module=module: runpy.run_module(module, run_name="__main__"),
        )
        if run:
            yield from options(f"module {path.stem}", run.kwargs["argument_spec"], " on the host")
        yield from documented("module", importlib.import_module(module))


def filters_and_lookups(tree):
    for path in public(tree, "filter_plugins/*.py"):
        names = importlib.import_module(f"{PLUGINS}.filter.{path.stem}").FilterModule().filters()
        yield from (f"filter {name}" for name in names if not is_private(name))
    for path in public(tree, "lookup_plugins/*.py"):
        yield from documented("lookup", importlib.import_module(f"{PLUGINS}.lookup.{path.stem}"))


def commands(_):
    main = importlib.import_module("dflash_deploy._cli").main
    parser = arguments_of("argparse.ArgumentParser.parse_args", main).args[0]
    (subparsers,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    for name, command in subparsers.choices.items():
        yield f"command {name}"
        for position, action in enumerate((each for each in command._actions if not each.option_strings), start=1):
            yield f"command {name} argument {position} takes {action.nargs or 'one'}"
            yield from [f"command {name} requires argument {position}"] * (action.nargs not in ("*", "?"))
        for action, flag in ((each, flag) for each in command._actions for flag in each.option_strings):
            values = action.choices or ["no value" if action.nargs == 0 else "any value"]
            yield from (f"command {name} flag {flag} takes {value}" for value in values)
            yield from [f"command {name} requires {flag}"] * action.required


if __name__ == "__main__":
    parts = (playbooks, roles, modules, filters_and_lookups, commands)
    print(*sorted({line for part in parts for line in part(Path(sys.argv[1]))}), sep="\n")
