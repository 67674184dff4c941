"""Packing agent.pyz from the sources that Ansible has just sent with a module."""

from __future__ import annotations

import inspect
import io
import sys
import zipfile

from . import main

_PACKAGE = "dflash_agent"
_NEEDS_ANSIBLE = "._core.module"


def agent_archive() -> bytes:
    prefix = main.__name__.removesuffix("._agent.main")
    sources = {
        "__main__.py": f"from {_PACKAGE}._agent.main import main\n\nmain()\n",
        f"{_PACKAGE}/__init__.py": "",
    }
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{prefix}.") and not name.endswith(_NEEDS_ANSIBLE):
            path = _PACKAGE + name.removeprefix(prefix).replace(".", "/")
            is_package = hasattr(module, "__path__")
            sources[f"{path}/__init__.py" if is_package else f"{path}.py"] = (
                "" if is_package else inspect.getsource(module)
            )
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for path, source in sorted(sources.items()):
            # ZipInfo's fixed date keeps the bytes, and so the task, unchanged from run to run.
            archive.writestr(zipfile.ZipInfo(path), source)
    return content.getvalue()
