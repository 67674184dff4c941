import json
import os

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._operations.status import status_of
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.host_run import HostRun
from ansible_collections.dflash.deploy.plugins.plugin_utils._reporting.overview import render
from tests.support.balancers import HAPROXY, haproxy_command, running
from tests.support.gpus import STANDINS
from tests.support.holds import Hold
from tests.support.local import free_port, request
from tests.support.trees import snapshot


def status(steps, probe=False, **values):
    return status_of(steps.settings(**values)[0], probe).as_result()


def test_a_host_is_shown_before_during_and_after_its_release(host, steps):
    assert (status(steps)["problem"], status(steps)["healthy"], host.root.exists()) == (None, None, False)
    host.start_sglang("--api-key", "sk-very-secret")
    bare = status(steps, probe=True)
    assert (bare["release"], bare["engine"], bare["probes"], bare["problem"]) == (None, "SGLang", {}, None)

    steps.deploy()
    files, generated = snapshot(host.root, but=[".log"]), host.instance.current().endpoint.metrics()
    passive = status(steps)
    assert host.instance.current().endpoint.metrics() == generated
    probed = status(steps, probe=True, min_acceptance=9)
    assert snapshot(host.root, but=[".log"]) == files
    assert (passive["problem"], passive["probes"], probed["problem"]) == (None, None, None)
    assert (passive["acceptance_length"] > 3, passive["vram_mib"] > 0) == (True, True)
    assert probed["probes"]["acceptance_length"] == 4

    steps.rollback()
    original = status(steps, probe=True)
    assert (original["adopted"], original["problem"]) == (True, None)

    read = {"new": bare, "gpu1.example.com": probed, "a-very-long-name.eu-west.example.com": original}
    hosts = {name: HostRun(None, reading={"status": each}) for name, each in read.items()}
    text = render("verify", {**hosts, "dead": HostRun(None, unreachable=True, failure="No route. " * 20)})
    assert max(map(len, text.splitlines())) <= 80
    assert all(word in text for word in (*read, "not deployed", "original", "UNREACHABLE", "length 4.00"))
    assert "sk-very-secret" not in json.dumps(read)


def test_a_vllm_with_no_record_is_asked_with_the_key_in_its_environment(host, steps):
    command = [STANDINS / "bin/vllm", "serve", host.target, "--host", "127.0.0.1", "--port", str(host.port)]
    host.start(command, env={"VLLM_API_KEY": "sk-very-secret"})
    found = status(steps, probe=True)
    assert (found["engine"], found["probes"], found["problem"]) == ("vLLM", {}, None)
    assert steps.bench("Known")["result"] == "measured"


def test_changed_files_are_drift(host, steps):
    weights = steps.drafter / "model.safetensors"
    blob = host.root / "blobs" / sha256_of(weights)
    blob.parent.mkdir(parents=True)
    weights.symlink_to(weights.rename(blob))
    host.start_sglang()
    steps.deploy()
    os.utime(blob, (1, 1))
    assert status(steps)["drift"] == []

    blob.write_bytes(blob.read_bytes()[:-4] + b"oops")
    steps.stage()
    (steps.drafter / "config.json").write_text("{}")
    (steps.drafter / "other.safetensors").touch()
    (host.target / "config.json").unlink()

    config, damaged, missing, added = status(steps)["drift"]
    assert "config.json has changed" in config
    assert f"Delete {blob}" in damaged
    assert "target/config.json is missing" in missing
    assert "other.safetensors has been added" in added


def test_a_stopped_server_and_a_stranger_on_its_port(deployed, steps):
    service_for(deployed.instance, deployed.instance.current()).stop()
    assert "is not running" in status(steps)["problem"]
    stranger = deployed.start_sglang()
    found = status(steps, probe=True)
    assert f"(pid {stranger.pid}) holds port" in found["problem"]
    assert found["probes"] is None


def test_traffic_that_the_drafter_misses_is_a_problem(host, steps):
    host.start_sglang()
    steps.deploy()
    for _ in range(3):
        request(host.port, "/v1/completions", {"prompt": "unseen", "max_tokens": 4000})
    assert "collapsed to 1." in status(steps)["problem"]


def test_verify_fails_a_server_that_is_healthy_and_below_its_gate(deployed, steps):
    record = deployed.instance.folder / "state.json"
    record.write_text(record.read_text().replace('"min_acceptance": 2.0', '"min_acceptance": 5.0'))
    assert status(steps)["problem"] is None
    assert "no longer passes its gate" in status(steps, probe=True)["problem"]


def test_a_pending_cutover_is_a_problem(host, steps):
    host.start_sglang()
    hold = Hold(host.gpu_folder, "vllm-chat")
    worker = steps.in_background(steps.deploy)
    hold.await_reached()
    assert status(steps, probe=True)["guard"] == "armed"
    worker.kill()
    worker.join()
    found = status(steps)
    assert (found["guard"], found["drift"]) == ("acting", [])
    assert "was cut short" in found["problem"]


@pytest.mark.skipif(not HAPROXY, reason="needs haproxy")
def test_a_host_that_its_balancer_does_not_use_is_a_problem(deployed, steps):
    admin = f"127.0.0.1:{free_port()}"
    servers = {"gpu1": f"127.0.0.1:{deployed.port}", "parked": f"127.0.0.1:{free_port()} disabled"}
    values = {"balancers": [f"haproxy://{admin}"]}
    assert "cannot be reached" in status(steps, **values)["problem"]
    with running(haproxy_command(deployed.folder, f"127.0.0.1:{free_port()}", admin, servers)):
        assert wait_until(lambda: status(steps, **values)["problem"] is None, 10)
        assert "set llm/parked aside" in status(steps, **values, balancer_backend="parked")["problem"]
        assert "does not list it" in status(steps, **values, balancer_backend="other")["problem"]
