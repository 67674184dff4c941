"""`dflash-deploy check`: whether a drafter's weights are whole and sane."""

from __future__ import annotations

import argparse
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.geometry import measure
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.layouts import plain_tensors
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import canonical
from ansible_collections.dflash.deploy.plugins.module_utils._weights.library_check import confirm_with_library
from ansible_collections.dflash.deploy.plugins.module_utils._weights.model import Drafter
from ansible_collections.dflash.deploy.plugins.module_utils._weights.scan import scan
from ansible_collections.dflash.deploy.plugins.module_utils._weights.shards import read_tensors


def run(arguments: argparse.Namespace) -> None:
    drafter = Drafter.at(arguments.drafter)
    tensors = plain_tensors(read_tensors(drafter.path)["tensors"])
    geometry = measure(tensors, canonical(drafter.facts()["config"] or {}))
    confirm_with_library(sys.executable, [str(file) for file in drafter.weights])
    count = sum(map(scan, drafter.weights))
    kind = "DFlash2" if geometry.is_dflash2 else "DFlash"
    print(f"A whole {kind} drafter: {geometry.layers} layers, hidden size {geometry.fields['hidden_size']}.")
    print(f"All {count} tensors were read. None holds NaN, infinity or a zero-filled stretch.")
    for file in drafter.weights:
        print(f"{sha256_of(file)}  {file}")
