from ..plugin_utils._actions.switching import Switching


class ActionModule(Switching):
    module = "cutover"
    setting_options = (*Switching.setting_options, "min_acceptance", "min_speedup")
