"""Cutovers on this machine, with real processes and stand-in engines."""

import json
import signal
import socket
import sys
import threading

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import with_descendants
from tests.support.gpus import STANDINS, Gpus
from tests.support.local import free_port, request

KEY = "sk-clients-9f2"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("exit-at-start", "AssertionError: Tried to load weights of size"),
        ("hang-at-start", "not healthy after 3 s"),
        ("no-vram", "took 0 MiB on GPU 0"),
    ],
)
def test_a_failure_restores_the_old_server(host, steps, fault, cause):
    argv = host.start_sglang().argv()

    result = steps.deploy(fault, start_timeout=3 if fault == "hang-at-start" else 60)

    assert result["failed"]
    assert cause in result["msg"]
    assert "is back and answers" in result["msg"]
    assert (host.engine(), host.server().argv()) == ("sglang", argv)
    assert host.instance.state().pending is None
    assert host.instance.current().engine == "sglang"


def test_an_old_server_that_does_not_come_back_is_said_so_and_tried_again(host, steps):
    config = host.folder / "modules/sitecustomize.py"
    config.parent.mkdir()
    host.start_sglang(env={"PYTHONPATH": f"{STANDINS}:{config.parent}"})
    config.write_text("import os; os.write(2, b'OSError: broken since\\n'); os._exit(1)")

    result = steps.deploy("exit-at-start")
    assert "NO SERVER ANSWERS" in result["msg"]
    assert "OSError: broken since" in result["msg"]

    config.unlink()
    assert steps.rollback()["result"] == "cancelled"
    assert host.engine() == "sglang"


def test_a_crashed_server_restarts_without_its_orphans(host, steps):
    host.start_sglang()
    steps.deploy()
    crashed = host.server()
    (worker,) = with_descendants([crashed]) - {crashed}

    crashed.signal(signal.SIGKILL)

    assert wait_until(lambda: host.server() not in (None, crashed), 30)
    assert not worker.alive()


def test_a_dead_release_is_started_again_by_the_same_deploy(host, steps):
    host.start_sglang()
    first = steps.deploy()
    host.stop_everything()
    assert steps.deploy()["serving"] == first["serving"]
    assert host.engine() == "vllm"
    assert len(host.instance.state().earlier) == 1


@pytest.mark.slow
def test_a_server_put_back_by_hand_is_adopted(host, steps):
    host.start_sglang()
    steps.deploy()
    host.stop_everything()
    argv = host.start_sglang("--served-model-name", "emergency").argv()

    assert steps.deploy()["replaced"] == "SGLang (by hand)"
    steps.rollback()
    assert host.server().argv() == argv


def test_an_adopted_vllm_keeps_its_options_and_can_move(host, steps):
    flags = ["--host", "127.0.0.1", "--port", str(host.port), "--enforce-eager", "--max_model_len=1024"]
    host.start([STANDINS / "bin/vllm", "serve", host.target, *flags], env={"VLLM_API_KEY": KEY})
    old_port, host.port = host.port, free_port()

    assert steps.deploy(port=host.port)["replaced"] == "vLLM (by hand)"

    assert (host.server(old_port), host.engine(), host.engine(KEY)) == (None, None, "vllm")
    assert "--enforce-eager" in host.server().argv()
    assert host.vllm_option("max-model-len") == "1024"


def test_a_fresh_host_is_private_and_uses_the_gpus_it_is_given(host, steps):
    result = steps.deploy(port=host.port, gpus=[1, 0], vllm_env={"CUDA_STANDIN_DIR": str(host.gpu_folder)})
    assert (result["replaced"], result["outage_seconds"]) == ("no server", None)
    assert (host.vllm_option("host"), host.vllm_option("tensor-parallel-size")) == ("127.0.0.1", "2")
    assert host.server().environment()["CUDA_VISIBLE_DEVICES"] == ",".join(reversed(host.gpus.uuids))


@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "has_figure"), [(Gpus(hide_pids=True), True), (Gpus(total_mib=None), False)])
def test_gpus_that_tell_less(host, steps, gpus, has_figure):
    gpus.write(host.gpu_folder)
    host.start_sglang(env={"CUDA_VISIBLE_DEVICES": "1"})
    result = steps.deploy()
    assert (result["result"], result["vram_mib"] is not None) == ("deployed", has_figure)


@pytest.mark.parametrize(("version", "measurable"), [("0.35.0", True), ("0.28.0", False)])
def test_other_clients_never_count_towards_acceptance(host, steps, version, measurable):
    host.start_sglang("--served-model-name", "chat")
    done = threading.Event()
    body = {"model": "chat", "messages": [{"role": "user", "content": "unseen"}], "max_tokens": 256}

    def keep_asking():
        while not done.is_set():
            request(host.port, "/v1/chat/completions", body)

    client = threading.Thread(target=keep_asking)
    client.start()
    try:
        # This client never pauses, so the old server may never drain.
        result = steps.deploy(vllm_env={"STANDIN_VERSION": version}, drain_timeout=1)
    finally:
        done.set()
        client.join()
    # By the counters, a probe may still happen to have the server to itself.
    assert result.get("acceptance_length") == 4 or (not measurable and "could not be measured" in result["msg"])


def test_a_vllm_without_per_request_metrics_is_measured_by_its_counters(host, steps):
    host.start_sglang()
    assert steps.deploy(vllm_env={"STANDIN_VERSION": "0.28.0"})["acceptance_length"] == 4
    assert json.loads(host.vllm_option("speculative-config"))["method"] == "dflash"


def test_refusals_before_the_stop(host, steps):
    old = host.start_sglang("--tp", "2", "--context-length", "512")
    with socket.create_server(("127.0.0.1", 0)) as squatter:
        for values, message in [
            ({"port": squatter.getsockname()[1]}, "is taken by something other"),
            ({"gpus": [0]}, "need 2 GPUs, and it would have 1"),
            ({"gpus": [7]}, "GPU 7 is not one of this host's"),
            ({"probe_max_tokens": 512}, "cannot fit a context of 512"),
            ({"vllm_env": {"STANDIN_VERSION": "broken"}}, "vLLM does not run as"),
            ({"replace": free_port()}, "no single server has that port"),
        ]:
            with pytest.raises(DeployError, match=message):
                steps.deploy(**values)
    Gpus(broken=True).write(host.gpu_folder)
    with pytest.raises(DeployError, match="nvidia-smi does not work"):
        steps.deploy()
    assert host.server() == old


def test_a_config_file_that_was_edited_since_the_start_does_not_count(host, steps):
    config = host.folder / "config.yaml"
    unchanged = f"model-path: {host.target}\nport: {host.port}\n"
    config.write_text(f"{unchanged}context-length: 2048\ntool-call-parser: qwen25\n")
    host.start([sys.executable, "-m", "sglang.launch_server", "--config", "config.yaml"])
    config.write_text(f"{unchanged}context-length: 999\ntp-size: 2\n")
    argv = host.instance.release(steps.stage()).launch.argv
    assert (argv[argv.index("--max-model-len") + 1], "hermes" in argv) == ("2048", True)
    assert "--tensor-parallel-size" not in argv


def test_the_old_servers_gpu_is_known_by_its_flags_where_process_ids_are_hidden(host, steps):
    Gpus(hide_pids=True).write(host.gpu_folder)
    host.start_sglang("--base-gpu-id", "1", env={"STANDIN_FAULT": "no-vram"})
    assert host.instance.release(steps.stage()).footprint.gpus == host.gpus.uuids[1:]
