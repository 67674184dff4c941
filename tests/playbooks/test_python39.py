"""The hosts' code on a real Python 3.9. `make test-python39` provides one, and runs other tests on it too."""

import os
import shlex
import signal
import subprocess
import zipfile
from itertools import takewhile
from pathlib import Path

import ansible
import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import Process, all_processes
from tests.support.holds import Hold
from tests.support.local import HOST_PYTHON
from tests.support.playbooks import REPO

pytestmark = [
    pytest.mark.python39,
    pytest.mark.skipif("DFLASH_TEST_HOST_PYTHON" not in os.environ, reason="run make test-python39"),
]

MAGIC_OF_3_9 = (3425).to_bytes(2, "little")


def version_of(python):
    return subprocess.check_output(
        [python, "-c", "import sys; print(*sys.version_info[:2], sep='.')"], text=True
    ).strip()


def test_every_file_can_be_imported(tmp_path):
    folders = {"module_utils": "module_utils", "library": "modules"}
    names = [
        ".".join(("ansible_collections.dflash.deploy.plugins", package, *path.relative_to(REPO / folder).parts))
        for folder, package in folders.items()
        for path in sorted((REPO / folder).rglob("*.py"))
    ]
    # A host gets Ansible's module_utils, and none of the controller's other libraries.
    (tmp_path / "ansible").symlink_to(ansible.__path__[0])
    script = "import importlib, sys\nfor name in sys.argv[1:]: importlib.import_module(name[:-3]); print(name)"
    env = {"PYTHONPATH": f"{tmp_path}:{REPO / 'collections'}", "PYTHONDONTWRITEBYTECODE": "1"}

    imported = subprocess.check_output([HOST_PYTHON, "-c", script, *names], env=env, text=True).split()

    assert (version_of(HOST_PYTHON), imported, len(names) > 100) == ("3.9", names, True)


@pytest.mark.parametrize(
    ("fault", "result", "engine"), [("", "deployed", "vllm"), ("accept-nothing", "FAILED", "sglang")]
)
def test_the_module_the_launcher_and_the_guard_share_a_cutover(controller, host, fault, result, engine):
    host.start_sglang()
    instance, hold = host.instance, Hold(host.gpu_folder, "vllm-load")
    with controller.start("deploy.yml", dflash_confirm_timeout=1, dflash_vllm_env={"STANDIN_FAULT": fault}) as playbook:
        hold.await_reached(playbook)
        assert wait_until(lambda: instance.state().pending.new_server, 30)
        pending, agent = instance.state().pending, instance.layout.agent
        worker, server = Process.known_as(pending.worker), Process.known_as(pending.new_server)
        (guard,) = (each for each in all_processes() if each.argv()[2:4] == [str(agent), "guard"])
        supervisord = Process.find(server.parent)
        # The launcher has become the server by now, so it is read from the script that ran it.
        words = shlex.split(Path(supervisord.link("cwd"), "start").read_text())
        pythons = [*(each.link("exe") for each in (worker, guard, supervisord)), words[words.index(str(agent)) - 2]]
        assert list(map(version_of, pythons)) == ["3.9"] * 4
        with zipfile.ZipFile(agent) as archive:
            assert archive.read("__main__.pyc")[:2] == MAGIC_OF_3_9

        # Ansible would call the module again, and leave the guard nothing to do.
        callers = list(takewhile(lambda each: each.pid != os.getpid(), worker.ancestors()))
        assert callers[-1].pid == playbook.pid
        for each in reversed([worker, *callers]):
            each.signal(signal.SIGKILL)
    hold.release()

    assert wait_until(lambda: not guard.alive(), 60)
    ending = instance.history.entries()[-1]
    assert (ending["by"], ending["report"]["result"], host.engine()) == ("the guard", result, engine)
