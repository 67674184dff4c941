from ..plugin_utils._actions.switching import Switching


class ActionModule(Switching):
    module = "remove"
    setting_options = (*Switching.setting_options, "rollback_to")
