"""An operator's vLLM that was installed without .pyc files, as uv does it."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Launch
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.bytecode import compile_bytecode, kept_bytecode
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.runtime import Runtime
from tests.support.plans import plan

PYTHON = "/usr/bin/python3"
NOBODY = Account(65534, 65534, [])

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or not os.path.exists(PYTHON), reason=f"needs root and {PYTHON}")


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for part in ("lib/vllm", "home"):
            (folder / part).mkdir(parents=True)
        os.chown(folder / "home", NOBODY.uid, NOBODY.gid)
        for module in ("__init__", "worker"):
            (folder / f"lib/vllm/{module}.py").write_text("")
        (folder / "vllm").write_text(f"#!{PYTHON}\nfrom vllm.entrypoints.cli.main import main\n")
        yield folder


def compiled(folder, account, read_only=False):
    """Return the added variables, and whether the server would then find its worker compiled."""
    runtime = Runtime(folder / "vllm", {"HOME": f"{folder}/home", "PYTHONPATH": f"{folder}/lib"}, account)
    env = compile_bytecode(runtime, Memo(folder / "memo", read_only))
    ask = "import os, vllm.worker as each; print(os.path.exists(each.__cached__))"
    return env, subprocess.check_output([PYTHON, "-B", "-c", ask], env=runtime.env | env, cwd="/") == b"True\n"


def test_it_is_compiled_in_place_where_the_server_would_do_that_itself(folder):
    assert compiled(folder, Account.ours(), read_only=True) == ({}, False)
    assert compiled(folder, Account.ours()) == ({}, True)
    assert compiled(folder, NOBODY) == ({}, True)


def test_it_is_compiled_into_the_home_of_a_user_who_may_not_write_it(folder):
    elsewhere = {"PYTHONPYCACHEPREFIX": f"{folder}/home/.cache/dflash-bytecode"}
    assert compiled(folder, NOBODY, read_only=True) == (elsewhere, False)
    assert compiled(folder, NOBODY) == (elsewhere, True)
    assert list(folder.glob("lib/**/*.pyc")) == []


def test_a_server_keeps_only_a_folder_that_we_gave_it():
    def kept(folder, program="/bin/vllm"):
        launch = Launch("/bin/vllm", [], {"PYTHONPYCACHEPREFIX": folder}, "/", NOBODY)
        return list(kept_bytecode(replace(plan("").release, launch=launch), program).values())

    ours = "/home/llm/.cache/dflash-bytecode"
    assert (kept(ours), kept("/var/cache/theirs"), kept(ours, "/opt/another/vllm")) == ([ours], [], [])
