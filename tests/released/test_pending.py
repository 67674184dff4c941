"""A cutover that the released commit began, and whose worker died while vLLM loaded."""

import os
import sys

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._agent.archive import install_agent
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._operations.deploy import settle
from ansible_collections.dflash.deploy.plugins.module_utils._operations.status import status_of
from tests.support.balancers import running
from tests.support.holds import Hold
from tests.support.released import import_path, is_released, tree_of
from tests.support.steps import settings_from

# This runs in the released tree, on its own tests' support.
_DEPLOY = """
import pathlib, sys
from tests.support.local import LocalHost
from tests.support.steps import Steps
folder, port, fault, confirm_timeout = sys.argv[1:]
Steps(LocalHost(pathlib.Path(folder))).deploy(fault, replace=int(port), confirm_timeout=int(confirm_timeout))
"""
ENDINGS = pytest.mark.parametrize(
    ("fault", "result", "engine"), [("", "deployed", "vllm"), ("accept-nothing", "FAILED", "sglang")]
)


def abandon_a_deploy(host, fault, confirm_timeout):
    """Return the hold that keeps vLLM loading."""
    tree, hold = tree_of(), Hold(host.gpu_folder, "vllm-load")
    host.start_sglang()
    command = [sys.executable, "-c", _DEPLOY, host.folder, str(host.port), fault, str(confirm_timeout)]
    with running(command, cwd=tree, env={**os.environ, "PYTHONPATH": import_path(tree)}):
        hold.await_reached()
        assert wait_until(lambda: host.instance.state().pending.new_server, 30)
    assert is_released(host.instance.layout.agent)
    return hold


def ending(host):
    last = host.instance.history.entries()[-1]
    return last["by"] == "the guard", last["report"]["result"], host.engine(), host.instance.current().engine


@ENDINGS
def test_todays_code_finishes_it(host, fault, result, engine):
    abandon_a_deploy(host, fault, confirm_timeout=600).release()

    settle(host.instance, check_mode=False)

    assert (host.instance.state().pending, ending(host)) == (None, (False, result, engine, engine))


@ENDINGS
def test_the_released_guard_finishes_it_after_todays_code_has_looked_and_left_its_agent(host, fault, result, engine):
    hold = abandon_a_deploy(host, fault, confirm_timeout=1)

    assert status_of(settings_from(root=str(host.root))[0], probe=False).guard == "acting"
    install_agent(host.instance.layout)
    assert not is_released(host.instance.layout.agent)
    hold.release()

    assert wait_until(lambda: not (host.instance.folder / "guard.ready").exists(), 60)
    assert (host.instance.state().pending, ending(host)) == (None, (True, result, engine, engine))
