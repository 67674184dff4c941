"""Leaving and rejoining a real HAProxy, or whatever the hooks stand for."""

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._balancers.haproxy import Haproxy
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._releases.deploy import deploy
from ansible_collections.dflash.deploy.plugins.module_utils._releases.operations import Caller
from tests.support.balancers import HAPROXY, haproxy_command, running, under_load
from tests.support.holds import Hold
from tests.support.local import free_port, request

NAME = ["--served-model-name", "chat"]


@pytest.fixture
def haproxy(host):
    """In front of the host, which it calls ours, and of a spare server."""
    if HAPROXY is None:
        pytest.skip("haproxy is not installed")
    ours, host.port = host.port, free_port()
    servers = {"ours": f"127.0.0.1:{ours}", "spare": f"127.0.0.1:{host.port}"}
    host.start_sglang(*NAME, env={"CUDA_VISIBLE_DEVICES": "1"})
    host.port = ours
    host.start_sglang(*NAME, env={"CUDA_VISIBLE_DEVICES": "0"})
    balancer = Haproxy(f"haproxy://127.0.0.1:{free_port()}")
    balancer.port = free_port()
    admin = balancer.url.removeprefix("haproxy://")
    with running(haproxy_command(host.folder, f"127.0.0.1:{balancer.port}", admin, servers)):
        assert wait_until(lambda: request(balancer.port, "/health")[0] == 200, 10)
        yield balancer


def in_service(haproxy):
    return [backend.id for backend in haproxy.backends() if backend.healthy]


def test_no_request_fails_through_a_refusal_a_deploy_and_a_rollback(host, steps, haproxy):
    balanced = {"balancers": [haproxy.url]}
    with under_load(f"http://127.0.0.1:{haproxy.port}") as load:
        assert steps.deploy("exit-at-start", **balanced)["failed"]
        assert steps.deploy(**balanced)["result"] == "deployed"
        assert steps.rollback(**balanced)["result"] == "rolled back"
    assert (load["failed"], load["answered"] > 20) == ([], True)
    assert in_service(haproxy) == ["llm/ours", "llm/spare"]


def test_the_last_healthy_backend_goes_only_when_told_to(host, steps, haproxy):
    old, values = host.server(), {"balancers": [haproxy.url]}
    with pytest.raises(DeployError, match="would have no healthy backend"):
        deploy(steps.settings(**values)[0], steps.stage(**values), Caller("tests", "1", batch=["spare"]), False)
    haproxy.take_out("llm/spare")
    with pytest.raises(DeployError, match="dflash_take_out_last: true"):
        steps.deploy(**values)
    with pytest.raises(DeployError, match="Set dflash_balancer_backend to one of: llm/ours, llm/spare"):
        steps.deploy(balancer_backend="gpu9", **values)
    with pytest.raises(DeployError, match="cannot be reached from this host"):
        steps.deploy(balancers=[f"haproxy://{host.folder}/none.sock"])
    assert host.server() == old

    assert steps.deploy(take_out_last=True, **values)["result"] == "deployed"
    assert in_service(haproxy) == ["llm/ours"]


def test_a_backend_that_someone_has_parked_stays_parked(host, steps, haproxy):
    haproxy.take_out("llm/ours")
    assert steps.deploy(balancers=[haproxy.url])["result"] == "deployed"
    assert in_service(haproxy) == ["llm/spare"]


def test_the_guard_puts_a_restored_host_back(host, steps, haproxy):
    hold = Hold(host.gpu_folder, "sglang-exit")
    worker = steps.in_background(lambda: steps.deploy(balancers=[haproxy.url], confirm_timeout=1))
    hold.await_reached()
    assert in_service(haproxy) == ["llm/spare"]
    worker.kill()
    hold.release()
    assert wait_until(lambda: in_service(haproxy) == ["llm/ours", "llm/spare"], 60)
    assert host.engine() == "sglang"


def test_hooks_run_around_the_outage_and_a_failed_return_is_made_good(host, steps):
    calls, broken = host.folder / "calls", host.folder / "broken"
    script = 'echo "$0" >> "$1"; test ! -e "$2"'
    hooks = {
        "take_out": ["sh", "-c", script, "out $HOME", str(calls)],
        "put_back": ["sh", "-c", script, "back", str(calls), str(broken)],
    }
    host.start_sglang()
    broken.touch()

    assert "is not back in service. The put_back command" in steps.deploy(balancer_hooks=hooks)["msg"]
    assert (host.engine(), calls.read_text().splitlines()[:2]) == ("vllm", ["out $HOME", "back"])

    broken.unlink()
    assert wait_until(lambda: not host.instance.absence.exists(), 60)
