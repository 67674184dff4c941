from pathlib import Path

from ..module_utils._core.files import Json
from ..plugin_utils._actions.delivery import DeliveringAction
from ..plugin_utils._transfer import peer_requests
from ..plugin_utils._transfer.peer_transfer import PeerTransfer


class ActionModule(DeliveringAction):
    def work(self, arguments: Json, variables: Json) -> Json:
        with peer_requests.collected(variables["ansible_play_hosts"]) as (waiting, release):
            PeerTransfer(waiting, self._display.warning, release).run()
        peer_requests.await_release(self.host)
        # The host checks what has come, and the controller sends whatever has not.
        for files in arguments["models"]:
            paths = {name: Path(path) for name, path in files.items()}
            self.deliver("weights", paths, "Weights", "Unset dflash_weights_from_peers.")
        return {"changed": True}
