from __future__ import annotations

from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.rollout import batch


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"batch": batch}
