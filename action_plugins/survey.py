from __future__ import annotations

from ..module_utils._core.files import Json
from ..plugin_utils._actions.action import Action


class ActionModule(Action):
    def work(self, arguments: Json, variables: Json) -> Json:
        return self.call("survey", **arguments)
