"""Packing agent.pyz from the sources that Ansible has just sent with a module."""

import contextlib
import functools
import importlib.util
import inspect
import io
import json
import marshal
import re
import sys
import zipfile

from .._core import payload
from .._core.files import short_digest, waiting_turn, write_atomically
from .._core.layout import Layout
from . import main

# Raise it in every release that changes the agent. One without a number counts as 0.
VERSION = 6
_PACKAGE = "dflash_agent"
_RELATIVE_IMPORT = re.compile(r"^from (\.[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# PEP 552's flag for bytecode that is used without a look at its source.
_UNCHECKED = (1).to_bytes(4, "little")


def _collect(name: str, sources: dict[str, str]) -> None:
    """Add a module and all of ours that it imports, so that the archive is the same whoever packs it."""
    module = sys.modules.get(name)
    if name in sources or module is None or hasattr(module, "__path__"):
        return
    sources[name] = inspect.getsource(module)
    for relative, members in _RELATIVE_IMPORT.findall(sources[name]):
        origin = importlib.util.resolve_name(relative, name.rpartition(".")[0])
        for imported in (origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))):
            _collect(imported, sources)


@functools.cache
def _files() -> dict[str, str]:
    sources: dict[str, str] = {}
    _collect(main.__name__, sources)
    prefix = main.__name__.removesuffix("._agent.main")
    files = {f"{_PACKAGE}{name.removeprefix(prefix).replace('.', '/')}.py": text for name, text in sources.items()}
    files.update({f"{folder}/__init__.py": "" for folder in (_PACKAGE, *(path.rpartition("/")[0] for path in files))})
    files[f"{_PACKAGE}/_agent/{main.PAYLOAD}"] = json.dumps(payload.files, sort_keys=True)
    return {**files, "VERSION": str(VERSION), "__main__.py": f"from {_PACKAGE}._agent.main import main\n\nmain()\n"}


@functools.cache
def _archive() -> bytes:
    """The launcher runs in the outage, so it comes compiled. Another Python passes over that, and reads the source."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.comment = short_digest(_files()).encode()
        for path, source in sorted(_files().items()):
            archive.writestr(path, source)
            if path.endswith(".py"):
                header = importlib.util.MAGIC_NUMBER + _UNCHECKED + importlib.util.source_hash(source.encode())
                archive.writestr(f"{path}c", header + marshal.dumps(compile(source, path, "exec", dont_inherit=True)))
    return content.getvalue()


def has_agent(layout: Layout) -> bool:
    """A newer agent counts too. It reads our records, and ours might not read those of other instances."""
    with (
        contextlib.suppress(OSError, KeyError, ValueError, zipfile.BadZipFile),
        zipfile.ZipFile(layout.agent) as archive,
    ):
        is_newer = int(archive.read("VERSION")) > VERSION
        return (is_newer or archive.comment == short_digest(_files()).encode()) and archive.testzip() is None
    return False


def install_agent(layout: Layout) -> None:
    if has_agent(layout):
        return
    # Another controller may be installing a newer one.
    with waiting_turn(layout.root / "staged.lock"):
        if not has_agent(layout):
            write_atomically(layout.agent, _archive())
