"""`copy_alone FILE SSH...` prints how long the product takes to put a file into a host's store, without Ansible.

The controller's side is the product's Sender, and the host's is its receive_weights. Only the way from one to the
other is ours: Python under sudo, over a shared ssh connection that is open already, as Ansible's is by then.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.serial import from_json, to_json
from ansible_collections.dflash.deploy.plugins.module_utils._core.transfer import Delivery, Receipt
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import ansible_internals
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer.sender import Sender
from tests.support.steps import settings_from

STEP = f"""
import json, sys
sys.path.insert(0, {str(Path(__file__).resolve().parents[1])!r})
from module_utils._core.serial import from_json, to_json
from module_utils._core.settings import Settings
from module_utils._core.transfer import Delivery
from module_utils._store.store import receive_weights
settings, delivery = json.load(sys.stdin)
print(json.dumps(to_json(receive_weights(Settings.from_dict(settings), from_json(Delivery, delivery), False))))
"""


def main(file, program, *options):
    # This imports Ansible, which a worker has done long before.
    ansible_internals.run_folder()
    settings, _ = settings_from()
    with tempfile.TemporaryDirectory() as folder:
        shared = [program, "-oControlMaster=auto", "-oControlPersist=60", f"-oControlPath={folder}/ssh", *options]
        subprocess.run([*shared, "true"], check=True)

        def offer(delivery):
            command = [*shared, shlex.join(["sudo", "python3", "-c", STEP])]
            answer = subprocess.check_output(command, input=json.dumps(to_json([settings, delivery])), text=True)
            return from_json(Receipt, json.loads(answer))

        sender = Sender(options[-1], Delivery({}, {}, None, True), offer, lambda: [program, *options], sends_early=True)
        began = time.monotonic()
        receipt = sender.deliver({"model.safetensors": Path(file)})
        print(time.monotonic() - began)
        subprocess.run([program, "-Oexit", *shared[1:]], check=True)
    assert receipt.changed


if __name__ == "__main__":
    main(*sys.argv[1:])
