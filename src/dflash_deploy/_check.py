"""`dflash-deploy check`: whether a drafter's weights are whole and sane."""

import argparse
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.geometry import measure
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.layouts import plain_tensors
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import canonical, is_drafter_config
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Drafter
from ansible_collections.dflash.deploy.plugins.module_utils._models.scan import scan
from ansible_collections.dflash.deploy.plugins.module_utils._models.shards import read_tensors
from ansible_collections.dflash.deploy.plugins.module_utils._store.library_check import confirm_with_library


def run(arguments: argparse.Namespace) -> None:
    drafter = Drafter.at(arguments.drafter)
    tensors = plain_tensors(read_tensors(drafter.path)["tensors"])
    shipped = drafter.facts()["config"] or {}
    description = canonical(shipped) if is_drafter_config(shipped) else {}
    geometry = measure(tensors, description)
    # Without its last layers a drafter looks like a whole, smaller one.
    if isinstance(layers := description.get("num_hidden_layers"), int) and layers > geometry.layers:
        raise DeployError(
            f"The drafter has {geometry.layers} layers, and the config.json beside it says {layers}. "
            "Get the complete weights, or remove that config if it is another drafter's."
        )
    confirm_with_library(sys.executable, [str(file) for file in drafter.weights])
    count = sum(map(scan, drafter.weights))
    kind = "DFlash2" if geometry.is_dflash2 else "DFlash"
    print(f"A whole {kind} drafter: {geometry.layers} layers, hidden size {geometry.fields['hidden_size']}.")
    print(f"All {count} tensors were read. None holds NaN, infinity or a zero-filled stretch.")
    for file in drafter.weights:
        print(f"{sha256_of(file)}  {file}")
