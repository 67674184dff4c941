import shutil
import subprocess
import sys
from pathlib import Path

import ansible
import pytest
from hypothesis import settings

from ansible_collections.dflash.deploy.plugins.module_utils._core import payload
from ansible_collections.dflash.deploy.plugins.module_utils._gate.vram import is_idle
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.nvidia import read_gpus
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import libraries

pytest.register_assert_rewrite("tests.support")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

# Tests call host code directly, and a module would have been sent these.
payload.receive(libraries.payload())


@pytest.fixture(scope="session", autouse=True)
def modules_are_built_once(tmp_path_factory):
    """Packing and compiling the same modules again and again would take half of the time."""
    from tests.support.lab import Lab
    from tests.support.playbooks import REPO, Controller

    Controller.shortcuts = {
        "ANSIBLE_CALLBACK_PLUGINS": str(REPO / "tests/support/callbacks"),
        "DFLASH_TEST_MODULES": str(tmp_path_factory.mktemp("modules")),
    }
    Lab.sitecustomize = REPO / "tests/support/bytecode/sitecustomize.py"
    sources = [REPO / "library", REPO / "module_utils", Path(ansible.__file__).with_name("module_utils")]
    subprocess.run([sys.executable, Lab.sitecustomize, *sources], check=True)


@pytest.fixture(scope="session")
def card():
    """A real GPU that nobody is using. It is the only one that CUDA sees."""
    if not shutil.which("nvidia-smi") or not (idle := list(filter(is_idle, read_gpus()))):
        pytest.skip("it needs an idle NVIDIA GPU")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", idle[0].uuid)
        yield idle[0]


def pytest_collection_modifyitems(items):
    # The longest tests go first, or one worker would still be busy with them long after the other has finished.
    items.sort(key=lambda item: item.path.parent.name not in ("hosts", "playbooks"))
