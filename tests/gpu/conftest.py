"""No test here uses CUDA in pytest's own process, whose context would never leave the card."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged
from dflash_deploy._demo import assets
from tests.support.playbooks import REPO

# The conventions would guess none of these.
UNCONVENTIONAL = {"block_size": 12, "dflash_config": {"mask_token_id": 3, "target_layer_ids": [0, 3, 7]}}
_HOLD = """
import sys, torch
held = torch.zeros(int(sys.argv[1]) << 20, dtype=torch.uint8, device="cuda")
torch.cuda.synchronize()
print(*(each >> 20 for each in torch.cuda.mem_get_info()), flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Pair:
    target: Path
    drafter: Path
    config: dict


@pytest.fixture(scope="session")
def pair(card, tmp_path_factory):
    """A small target, and a bare drafter that was trained for it."""
    target = tmp_path_factory.mktemp("models") / "reciter"
    subprocess.run([sys.executable, REPO / "tests/support/reciter.py", target, json.dumps(assets.PROMPTS)], check=True)
    config = merged(assets.drafter_config(target), UNCONVENTIONAL)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(target.parent))
        return Pair(target, assets.trained_drafter(Path(sys.executable), target, config=config), config)


@pytest.fixture
def hold(card):
    """Start a process that holds so many MiB. It has `free_mib` and `total_mib`, as CUDA then saw them."""
    started = []

    def hold(mib):
        command = [sys.executable, "-c", _HOLD, str(mib)]
        started.append(holder := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        holder.free_mib, holder.total_mib = map(int, holder.stdout.readline().split())
        return holder

    yield hold
    for holder in started:
        holder.kill()
        holder.communicate()
