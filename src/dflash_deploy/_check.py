"""`dflash-deploy check`: whether a drafter's weights are whole and sane."""

import argparse
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.geometry import measure
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.layouts import plain_tensors
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import canonical, is_drafter_config
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.vendors import VendorsDrafter
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Drafter
from ansible_collections.dflash.deploy.plugins.module_utils._models.scan import scan
from ansible_collections.dflash.deploy.plugins.module_utils._models.shards import read_tensors
from ansible_collections.dflash.deploy.plugins.module_utils._store.library_check import confirm_with_library


def run(arguments: argparse.Namespace) -> None:
    drafter = Drafter.at(arguments.drafter)
    tensors, shipped = read_tensors(drafter.path)["tensors"], drafter.facts()["config"] or {}
    if vendors := VendorsDrafter.of(shipped, tensors):
        verdict = f"This is {vendors.kind}. Its tensors agree with its own config.\n{vendors.caveat(vendors.check())}"
    else:
        verdict = _by_our_rules(plain_tensors(tensors), shipped)
    confirm_with_library(sys.executable, [str(file) for file in drafter.weights])
    count = sum(map(scan, drafter.weights))
    print(verdict)
    print(f"All {count} tensors were read. None holds NaN, infinity or a zero-filled stretch.")
    for file in drafter.weights:
        print(f"{sha256_of(file)}  {file}")


def _by_our_rules(tensors: Json, shipped: Json) -> str:
    description = canonical(shipped) if is_drafter_config(shipped) else {}
    geometry = measure(tensors, description)
    # Without its last layers a drafter looks like a whole, smaller one.
    if isinstance(layers := description.get("num_hidden_layers"), int) and layers > geometry.layers:
        raise DeployError(
            f"The drafter has {geometry.layers} layers, and the config.json beside it says {layers}. "
            "Get the complete weights, or remove that config if it is another drafter's."
        )
    kind = "DFlash2" if geometry.is_dflash2 else "DFlash"
    return f"A whole {kind} drafter: {geometry.layers} layers, hidden size {geometry.fields['hidden_size']}."
