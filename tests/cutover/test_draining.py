"""Requests that are open when the stop comes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.gpus import STANDINS
from tests.support.holds import Hold
from tests.support.local import request


def open_request(host, engine):
    hold = Hold(host.gpu_folder, f"{engine}-completion")
    reply = ThreadPoolExecutor().submit(request, host.port, "/v1/completions", {"prompt": "A long story"})
    hold.await_reached()
    return reply, hold


@pytest.mark.parametrize("old", ["sglang", "vllm", "ours"])
def test_an_open_request_is_answered(host, steps, old):
    if old == "vllm":
        host.start([STANDINS / "bin/vllm", "serve", host.target, "--host", "127.0.0.1", "--port", str(host.port)])
    else:
        host.start_sglang()
    if old == "ours":
        steps.deploy(vllm_args={"seed": 1})
    server = host.server()
    reply, hold = open_request(host, host.engine())

    worker = steps.in_background(steps.deploy)
    assert wait_until((host.instance.folder / "guard.ready").exists, 60)
    assert not wait_until(reply.done, 1.5)
    hold.release()
    worker.join()

    assert (reply.result()[0], server.alive(), host.engine()) == (200, False, "vllm")


@pytest.mark.slow
def test_a_request_that_never_ends_is_cut_at_the_deadline(host, steps):
    host.start_sglang()
    reply, _ = open_request(host, "sglang")
    assert steps.deploy(drain_timeout=1)["result"] == "deployed"
    assert reply.result() == (None, None)
