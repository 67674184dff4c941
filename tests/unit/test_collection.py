"""Promises about the code as a whole."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.playbooks import REPO


def test_host_code_needs_only_the_standard_library_of_python_3_9():
    imported = set()
    for path in [*REPO.glob("module_utils/**/*.py"), *REPO.glob("library/*.py")]:
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {(path.name, alias.name) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add((path.name, node.module))
    foreign = {entry for entry in imported if entry[1].partition(".")[0] not in sys.stdlib_module_names}
    assert foreign == {("module.py", "ansible.module_utils.basic"), ("options.py", "yaml")}


@pytest.mark.parametrize(
    ("kind", "files"),
    [("module", "library/[!_]*.py"), ("filter", "filter_plugins/*.yml"), ("lookup", "lookup_plugins/*.py")],
)
def test_ansible_doc_renders_everything_public(kind, files):
    names = [f"dflash.deploy.{path.stem}" for path in REPO.glob(files)]
    command = [Path(sys.executable).with_name("ansible-doc"), "--type", kind, *names]
    shown = subprocess.run(command, cwd=REPO, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert [name for name in names if name not in shown.stdout] == []


def sources():
    folders = ("action_plugins", "filter_plugins", "lookup_plugins", "library", "module_utils", "plugin_utils", "src")
    return [path for folder in folders for path in (REPO / folder).rglob("*.py")]


def test_ansibles_internals_are_used_in_one_file():
    internals = r"_build_command|_play_context|_low_level_|_remote_expand|\._shell\b|CLIARGS|DEFAULT_LOCAL_TMP|parse_kv"
    assert [path.name for path in sources() if re.search(internals, path.read_text())] == ["ansible_internals.py"]


def test_python_reads_no_registered_variable():
    assert [path.name for path in sources() if re.search(r"""["']__dflash""", path.read_text())] == []


def test_every_filter_has_its_page():
    package = "ansible_collections.dflash.deploy.plugins.filter"
    plugins = [importlib.import_module(f"{package}.{path.stem}") for path in REPO.glob("filter_plugins/*.py")]
    names = {name for plugin in plugins for name in plugin.FilterModule().filters()}
    assert names == {path.stem for path in REPO.glob("filter_plugins/*.yml")}


def test_the_collection_and_the_wheel_agree():
    project = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
    collection = REPO / "collections/ansible_collections/dflash/deploy"
    assert f"version: {project['version']}\n" in (collection / "galaxy.yml").read_text()
    assert set((collection / "requirements.txt").read_text().splitlines()[1:]) <= set(project["dependencies"])
