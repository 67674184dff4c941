"""The guard without systemd: real processes, and a worker that dies in the middle of a cutover."""

import os
import signal

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import all_processes, kill_tree
from ansible_collections.dflash.deploy.plugins.module_utils._operations.deploy import settle
from ansible_collections.dflash.deploy.plugins.module_utils._records.lock import Busy
from tests.support.holds import Hold


def guards(host):
    return [each for each in all_processes() if each.argv()[2:4] == [str(host.instance.layout.agent), "guard"]]


def deploy_until(host, steps, point, fault=None, **values):
    host.start_sglang()
    hold = Hold(host.gpu_folder, point)
    worker = steps.in_background(lambda: steps.deploy(fault, **values))
    hold.await_reached()
    assert point == "sglang-exit" or wait_until(lambda: host.instance.state().pending.new_server, 30)
    return worker, hold


@pytest.mark.parametrize(
    ("point", "fault", "blow", "engine", "result"),
    [
        ("sglang-exit", None, signal.SIGKILL, "sglang", "FAILED"),
        ("vllm-load", None, signal.SIGKILL, "vllm", "deployed"),
        ("vllm-load", None, signal.SIGSTOP, "vllm", "deployed"),
        ("vllm-chat", "accept-nothing", signal.SIGKILL, "sglang", "FAILED"),
    ],
)
def test_it_ends_what_a_worker_left(host, steps, point, fault, blow, engine, result):
    worker, hold = deploy_until(host, steps, point, fault, confirm_timeout=1)
    phase = "stop" if point == "sglang-exit" else "measure"
    assert wait_until(lambda: host.instance.state().pending.phases[0] == phase, 30)
    os.kill(worker.pid, blow)
    hold.release()

    assert wait_until(lambda: not guards(host), 60)

    ending = host.instance.history.entries()[-1]
    assert (ending["by"], ending["report"]["result"]) == ("the guard", result)
    assert (host.engine(), host.instance.current().engine, host.instance.state().pending) == (engine, engine, None)
    if fault:
        (kept,) = host.instance.folder.glob("logs/failed-*")
        assert "Using Eagle3 auxiliary layers" in kept.read_text()


def test_it_leaves_a_slow_start_to_a_living_worker_and_a_second_deploy_is_turned_away(host, steps):
    worker, hold = deploy_until(host, steps, "vllm-load", confirm_timeout=1)
    for _ in range(2):
        with pytest.raises(Busy, match=rf"held by a deploy by tests \(pid {worker.pid}\), since 2"):
            steps.deploy()
    hold.release()
    worker.join()
    assert [entry["by"] for entry in host.instance.history.entries()] == ["tests", "tests"]
    assert (host.engine(), guards(host)) == ("vllm", [])


def test_the_next_deploy_does_not_wait_for_it(host, steps):
    worker, hold = deploy_until(host, steps, "vllm-load")
    worker.kill()
    hold.release()
    assert "It has passed, and is committed" in settle(host.instance, check_mode=False)
    assert (host.engine(), guards(host)) == ("vllm", [])


@pytest.mark.parametrize("worker_lives", [True, False])
def test_a_rollback_cancels_a_pending_deploy(host, steps, worker_lives):
    worker, _ = deploy_until(host, steps, "vllm-load")
    if not worker_lives:
        worker.kill()
    assert steps.rollback()["result"] == "cancelled"
    assert (host.engine(), host.instance.state().earlier, guards(host)) == ("sglang", [], [])


@pytest.mark.slow
def test_a_failure_before_the_stop_leaves_even_an_unwell_server_alone(host, steps, monkeypatch):
    server = host.start_sglang()
    monkeypatch.setattr(Endpoint, "healthy", lambda _: False)

    report = steps.deploy(balancer_hooks={"take_out": ["false"], "put_back": ["true"]}, start_timeout=3)

    assert (host.server(), host.instance.state().pending) == (server, None)
    assert "SGLang (by hand) was not stopped." in report["msg"]


@pytest.mark.slow
def test_whoever_takes_up_a_cutover_arms_the_guard_again(host, steps):
    """Without systemd, a reboot leaves the record and no guard."""
    worker, hold = deploy_until(host, steps, "vllm-load")
    kill_tree(guards(host))
    worker.kill()
    worker.join()

    worker = steps.in_background(lambda: settle(host.instance, check_mode=False))

    assert wait_until(lambda: guards(host), 20)
    hold.release()
    worker.join()
    assert (host.engine(), guards(host)) == ("vllm", [])
