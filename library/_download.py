from __future__ import annotations

from dataclasses import asdict, replace

from ..module_utils._core.files import Json
from ..module_utils._core.module import SETTINGS_ARGUMENT, Module, run_module
from ..module_utils._core.serial import from_json
from ..module_utils._core.transfer import Located, Wanted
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


def download(module: Module) -> Json:
    wanted = from_json(Wanted, module.params["wanted"])
    kind, repo = wanted.kind, str(wanted.source)
    instance = Instance.of(module.settings)
    old = survey(instance, module.settings).old
    served = old.profile.options if old and old.profile.options.get("model") == repo else {}
    hub = HubDownload(instance.layout, instance.name, HubClient(*hub_environment(old)), repo)
    folder, changed = hub.provide(kind, str(served.get("revision") or "main"), module.check_mode)
    if folder is None:
        return asdict(Located(fetch=repo, changed=changed))
    model = describe(kind, folder, instance.layout.memo(module.check_mode), module.check_mode, wanted.sha256)
    # A drafter's repository is told from its origin, spelt as in a hub cache.
    model = (
        replace(model, name=repo) if kind == "target" else replace(model, origin=f"models--{repo.replace('/', '--')}")
    )
    return asdict(Located(model, changed=changed))


if __name__ == "__main__":
    run_module({**SETTINGS_ARGUMENT, "wanted": {"type": "dict"}}, download)
