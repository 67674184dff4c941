from __future__ import annotations

import base64
import io
import zipfile

from ..module_utils._core.files import Json, holds, write_atomically
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._services.supervised import supervisor_library

DOCUMENTATION = """
module: supervisor
short_description: Install supervisord from the controller
description:
  - Copies the controller's own C(supervisor) package under C(dflash_root). The host needs no pip and no network.
options:
  settings:
    description: The checked settings, as M(dflash.deploy.settings) returns them.
    type: dict
    required: true
  archive:
    description: The package as a zip file in base64. The action plugin supplies it.
    type: str
"""

EXAMPLES = """
- name: Install supervisord from the controller
  dflash.deploy.supervisor:
    settings: "{{ __dflash }}"
"""


def unpack(module: Module) -> Json:
    folder = supervisor_library(Layout.at(module.settings.root))
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(module.params["archive"])))
    stale = [name for name in archive.namelist() if not holds(folder / name, archive.read(name))]
    for name in [] if module.check_mode else stale:
        write_atomically(folder / name, archive.read(name))
    return {"changed": bool(stale)}


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "archive": {"type": "str"}}, unpack)
