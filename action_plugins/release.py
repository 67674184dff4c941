from __future__ import annotations

from ..module_utils._core.files import Json
from ..plugin_utils._controller.action import Action
from ..plugin_utils._controller.settings import read_secret_settings
from ..plugin_utils._controller.supervisor_copy import supervisor_sources


class ActionModule(Action):
    def work(self, arguments: Json, variables: Json) -> Json:
        supervised = arguments["service_manager"] == "supervisord"
        return self.call(
            "release",
            **arguments,
            secret=read_secret_settings(self.value_of),
            supervisor=supervisor_sources() if supervised else {},
        )
