from __future__ import annotations

from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.summary import halted_by


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"halted_by": halted_by}
