"""Packing agent.pyz from the sources that Ansible has just sent with a module."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import io
import sys
import zipfile

from .._core.files import write_atomically
from .._core.layout import Layout
from . import main

_PACKAGE = "dflash_agent"


def _collect(name: str, sources: dict[str, str]) -> None:
    """Add a module and all of ours that it imports, so that the archive is the same whoever packs it."""
    module = sys.modules.get(name)
    if name in sources or module is None or hasattr(module, "__path__"):
        return
    sources[name] = inspect.getsource(module)
    for node in ast.parse(sources[name]).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            origin = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
            for imported in (origin, *(f"{origin}.{alias.name}" for alias in node.names)):
                _collect(imported, sources)


def agent_archive() -> bytes:
    sources: dict[str, str] = {}
    _collect(main.__name__, sources)
    prefix = main.__name__.removesuffix("._agent.main")
    files = {f"{_PACKAGE}{name.removeprefix(prefix).replace('.', '/')}.py": text for name, text in sources.items()}
    files.update({f"{folder}/__init__.py": "" for folder in (_PACKAGE, *(path.rpartition("/")[0] for path in files))})
    files["__main__.py"] = f"from {_PACKAGE}._agent.main import main\n\nmain()\n"
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, source in sorted(files.items()):
            # ZipInfo's fixed date keeps the bytes, and so the task, unchanged from run to run.
            archive.writestr(zipfile.ZipInfo(path), source)
    return content.getvalue()


def install_agent(layout: Layout) -> None:
    write_atomically(layout.agent, agent_archive())
