from __future__ import annotations

from ..plugin_utils._actions.switching import Switching


class ActionModule(Switching):
    module = "dflash.deploy.cutover"
