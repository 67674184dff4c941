"""Promises about the code as a whole."""

import ast
import subprocess
import sys
from pathlib import Path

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
    assert foreign == {("module.py", "ansible.module_utils.basic")}


def test_ansible_doc_renders_every_public_module():
    names = [f"dflash.deploy.{path.stem}" for path in REPO.glob("library/[!_]*.py")]
    command = [Path(sys.executable).with_name("ansible-doc"), *names]
    shown = subprocess.run(command, cwd=REPO, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert [name for name in names if name not in shown.stdout] == []
