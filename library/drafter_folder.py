from ..module_utils._core.files import Json
from ..module_utils._core.layout import Layout
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._operations.drafter_folder import fill_folder, has_config
from ..module_utils._store.marks import Marks

DOCUMENTATION = """
module: drafter_folder
short_description: Link a drafter's weights into a folder of their own
description:
  - vLLM loads every weight file in a drafter's folder, so the operator's own folder is never used.
  - A file whose tensor names have a prefix, which vLLM fails on, is copied without it.
extends_documentation_fragment:
  - dflash.deploy.common
options:
  id:
    description: The folder's name.
    type: str
    required: true
  files:
    description: The path of each file, by the name that its link gets.
    type: dict
    required: true
  config:
    description: What its C(config.json) should hold.
    type: dict
  prefix:
    description: Take only this off the tensors' names, as for a vendor's drafter. Otherwise they get DFlash's own.
    type: str
"""

EXAMPLES = """
- name: Link a drafter's weights into a folder of their own
  dflash.deploy.drafter_folder:
    settings: "{{ __dflash }}"
    id: "{{ rebuilt.id }}"
    files: "{{ drafter.model.files }}"
"""

RETURN = """
path:
  description: The folder.
  type: str
has_config:
  description: Whether its C(config.json) holds that already.
  type: bool
"""

ARGUMENTS = {
    "id": {"type": "str", "required": True},
    "files": {"type": "dict", "required": True},
    "config": {"type": "dict"},
    "prefix": {"type": "str"},
}


def link(module: Module) -> Json:
    layout = Layout.at(module.settings.root)
    folder = layout.drafters / module.params["id"]
    if not module.check_mode:
        Marks(layout, module.settings.instance).add([folder])
    changed = fill_folder(folder, module.params["files"], module.check_mode, module.params["prefix"])
    return {"changed": changed, "path": str(folder), "has_config": has_config(folder, module.params["config"])}


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **ARGUMENTS}, link)
