"""Our trial of the compilers, and a shared cache, held to what Triton really does."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._runtime import compile_caches, compilers
from tests.support.compilers import script, write_vllm
from tests.support.plans import plan

pytestmark = pytest.mark.gpu

KERNEL = """
import torch, triton, triton.language as tl

@triton.jit
def double(values):
    places = values + tl.arange(0, 4)
    tl.store(places, 2 * tl.load(places))

double[(1,)](values := torch.arange(4, device="cuda"))
assert values.tolist() == [0, 2, 4, 6]
"""


@pytest.fixture
def release_with(card, tmp_path):
    def release_with(**env):
        release = plan("").release
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), **env}
        env |= {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES") if name in os.environ}
        command = write_vllm(tmp_path / "venv", sys.executable)
        return replace(release, launch=replace(release.launch, program=str(command), env=env, account=Account.ours()))

    return release_with


def triton_runs(launch, folder):
    (folder / "kernel.py").write_text(KERNEL)
    return subprocess.run([sys.executable, folder / "kernel.py"], env=launch.env).returncode == 0


@pytest.mark.parametrize("fault", [None, "no compiler", "a failing CC", "no headers"])
def test_a_host_is_refused_just_where_triton_fails(card, release_with, fault, tmp_path):
    env = {
        "no compiler": {"PATH": str(tmp_path)},
        "a failing CC": {"CC": "/bin/false"},
        "no headers": {"CC": str(script(tmp_path / "cc", 'exec gcc -nostdinc "$@"'))},
    }
    release, findings = release_with(**env.get(fault, {})), Findings()
    remedies = compilers.check_compilers(release, [card], {}, False, findings)
    print(remedies, findings)
    assert (not findings.problems, triton_runs(release.launch, tmp_path)) == (fault is None, fault is None)


def test_triton_compiles_nothing_where_its_cache_was_unpacked(release_with, tmp_path):
    canary, other = release_with().launch, release_with(CC="/bin/false").launch
    assert triton_runs(canary, tmp_path)
    with (tmp_path / "caches").open("w+b") as archive:
        assert compile_caches.pack(canary, archive) > 0
        (tmp_path / "home").rename(tmp_path / "the canary's")
        archive.seek(0)
        assert compile_caches.unpack(other, archive)
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / "home/.triton").rglob("*")}
    assert triton_runs(other, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "home/.triton").rglob("*")} == files
