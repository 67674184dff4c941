from __future__ import annotations

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._operations.locate import describe, hub_environment
from ..module_utils._operations.survey import survey
from ..module_utils._records.instance import Instance
from ..module_utils._store.hub_client import HubClient
from ..module_utils._store.hub_download import HubDownload

DOCUMENTATION = """
module: _download
short_description: Download a model from the hub into the host's store
description:
  - Internal to M(dflash.deploy.weights).
"""

WANTED = {"kind": {"type": "str"}, "repo": {"type": "str"}, "sha256": {"type": "str"}}


def download(module: Module) -> Json:
    kind, repo, sha256 = (module.params[name] for name in WANTED)
    instance = Instance.of(module.settings)
    old = survey(instance, module.settings).old
    served = old.profile.options if old and old.profile.options.get("model") == repo else {}
    hub = HubDownload(instance.layout, instance.name, HubClient(*hub_environment(old)), repo)
    folder, changed = hub.provide(kind, str(served.get("revision") or "main"), module.check_mode)
    if folder is None:
        return {"changed": changed}
    model = describe(kind, folder, instance.layout.memo(module.check_mode), module.check_mode, sha256)
    # A drafter's repository is told from its origin, spelt as in a hub cache.
    known_as = {"name": repo} if kind == "target" else {"origin": f"models--{repo.replace('/', '--')}"}
    return {"changed": changed, "model": {**model, **known_as}}


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, **WANTED}, download)
