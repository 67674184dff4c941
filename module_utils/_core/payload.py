"""The files that the controller sends with a module, and that agent.pyz keeps: PyYAML, and the units' templates.

Ansible itself ships only the Python in module_utils. These stay in memory, so a full disk is no obstacle.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import os
import re
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec

files: dict[str, str] = {}
# A package looks for its missing parts beside itself, and must find nothing there.
_NOWHERE = f"{os.devnull}/"


class _Importer(importlib.abc.SourceLoader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_sent = self.get_filename(name).removeprefix(_NOWHERE) in files
        return importlib.util.spec_from_loader(name, self) if is_sent else None

    def get_filename(self, name: str) -> str:
        stem = name.replace(".", "/")
        return _NOWHERE + (f"{stem}.py" if f"{stem}.py" in files else f"{stem}/__init__.py")

    def get_data(self, path: str) -> bytes:
        return files[path.removeprefix(_NOWHERE)].encode()


def receive(sent: Mapping[str, str]) -> None:
    files.update(sent)
    sys.meta_path.insert(0, _Importer())


def render(template: str, **values: object) -> str:
    """Fill in a file of roles/cutover/templates. A host has no Jinja, so only `{{ name }}` is understood."""
    return re.sub(r"\{\{ (\w+) \}\}", lambda match: str(values[match[1]]), files[f"templates/{template}.j2"])
