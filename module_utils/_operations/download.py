"""Downloading a model from the hub into the host's store."""

from dataclasses import replace

from .._core.settings import Settings
from .._core.transfer import Located, Wanted
from .._models.hub_cache import folder_of
from .._records.instance import Instance
from .._store.hub_client import HubClient
from .._store.hub_download import HubDownload
from .locate import describe, hub_environment
from .survey import survey


def download(settings: Settings, wanted: Wanted, check_mode: bool) -> Located:
    kind, repo = wanted.kind, str(wanted.source)
    instance = Instance.of(settings)
    old = survey(instance, settings).predecessor
    served = old.profile.options if old and old.profile.options.get("model") == repo else {}
    hub = HubDownload(instance.layout, instance.name, HubClient(*hub_environment(old)), repo)
    folder, changed = hub.provide(kind, str(served.get("revision") or "main"), check_mode)
    if folder is None:
        return Located(fetch=repo, changed=changed)
    model = describe(kind, folder, instance.layout.memo(check_mode), check_mode, wanted.sha256)
    # A drafter's repository is told from its origin, spelt as in a hub cache.
    model = replace(model, name=repo) if kind == "target" else replace(model, origin=folder_of(repo))
    return Located(model, changed=changed)
