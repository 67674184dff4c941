"""The whole job on real engines, over ssh, on a systemd host."""

import json
import re

import pytest

from dflash_deploy._demo import assets
from tests.support import engines, training
from tests.support.command import command
from tests.support.lab import Lab
from tests.support.lab_hosts import PORT, LabHost
from tests.support.playbooks import REPO
from tests.support.tiny import START_TIMEOUT, random_drafter, shares, tiny_controller

pytestmark = [pytest.mark.vllm, pytest.mark.hosts]

METRICS = f"http://127.0.0.1:{PORT}/metrics"
ALERT_RULES = REPO / "roles/prometheus/files/dflash.rules.yml"


@pytest.fixture
def serve(runtime, drafter, tmp_path):
    """Boot a host whose unit runs this command, and return it with a controller."""
    lab = Lab()

    def boot(argv, env, engine, more_shares=()):
        lab.up(1, [*shares(runtime), *more_shares])
        host = LabHost(lab)
        host.sh("install -d -m 1777 /var/cache/old")
        host.install_unit(argv, {**env, "HOME": "/var/cache/old"}, name="old")
        host.await_engine(engine, START_TIMEOUT)
        return host, tiny_controller(lab, tmp_path, drafter, dflash_vllm_command=runtime.command)

    with lab:
        yield boot


def bench(controller):
    small = ("--concurrency", 4, "--max-tokens", 16, "--json")
    (run,) = command(controller, "bench", *small).json["hosts"]["h1"]["runs"]
    print(run)
    assert (run["requests"], run["failed"], run["disturbed"]) == (12, 0, False)
    assert 0 < run["median_ttft_ms"] < run["median_e2el_ms"]
    return run


def there_and_back(host, controller, old_engine):
    assert bench(controller)["acceptance_length"] is None
    run = controller.deploy().succeeded()
    print(run.summary)
    run.says("Started early: yes.")
    assert host.sh("systemctl show --value --property=MainPID dflash-vllm-default") == str(host.pid())
    assert bench(controller)["acceptance_length"] > 2
    assert float(run.row("h1")["acceptance"]) > 2
    assert (host.engine(), host.user(), host.is_enabled("old")) == ("vllm", "llm", False)
    # Acceptance does not show taps that are off by one. The log prints each tap plus one.
    assert "(2, 11, 19, 28)" in host.sh("journalctl --unit dflash-vllm-default")
    config = json.loads(host.sh("cat /opt/dflash/drafters/*/config.json"))
    assert config["num_attention_heads"] == 6
    controller.run("verify.yml").succeeded().says("probes: passed")
    metrics = host.sh("python3", input=f"import urllib.request as web; print(web.urlopen('{METRICS}').read())")
    assert [name for name in re.findall(r"vllm:\w+", ALERT_RULES.read_text()) if f"{name}{{" not in metrics] == []

    print(controller.rollback().succeeded().row("h1"))
    assert (host.engine(), host.is_enabled("old")) == (old_engine, True)
    assert host.sh("systemctl show --value --property=MainPID old") == str(host.pid())


def test_from_a_plain_vllm_and_random_weights_are_refused(serve, runtime, tmp_path):
    host, controller = serve(
        engines.vllm_command(runtime.command, assets.target_model(), PORT), engines.VLLM_ENV, "vllm"
    )
    there_and_back(host, controller, "vllm")

    run = controller.deploy(dflash_drafter=random_drafter(tmp_path / "random"))

    print(run.output[run.output.index("[ERROR]") :].splitlines()[0])
    run.failed("It is healthy, but its acceptance length is 1.0", "vLLM (old.service) is back and answers")
    log = host.sh("cat /opt/dflash/instances/default/logs/failed-*")
    assert '"GET /health HTTP/1.1" 200' in log
    assert "(2, 9, 15, 21, 28)" in log
    assert host.sh("systemctl show --value --property=MainPID old") == str(host.pid())


@pytest.mark.slow
def test_a_trial_that_fails_leaves_the_live_server_alone(serve, runtime):
    argv = engines.vllm_command(runtime.command, assets.target_model(), PORT)
    host, controller = serve(argv, engines.VLLM_ENV, "vllm")
    pid, unseen = host.pid(), ["What does a compiler do?", "Name the planets, with a fact on each."] * 2

    run = controller.deploy(dflash_use_spare_gpus=True, dflash_probe_prompts=unseen)

    run.failed("It was tried first, on the CPU. It is healthy, but its acceptance length is 1.", "was not stopped")
    assert (host.pid(), host.engine(), host.sh("grep -l DFLASH_TRIA[L] /proc/*/environ", check=False)) == (
        pid,
        "vllm",
        "",
    )


@pytest.mark.slow
def test_calibration_gets_a_refused_drafter_through_the_gate(serve, runtime):
    argv = engines.vllm_command(runtime.command, assets.target_model(), PORT)
    host, controller = serve(argv, engines.VLLM_ENV, "vllm")
    weights, truth = training.trained("several", runtime.python)
    mask = {"dflash_config": {"mask_token_id": truth["dflash_config"]["mask_token_id"]}}
    refused = controller.deploy(dflash_drafter=weights, dflash_drafter_config=mask)
    print(refused.output[refused.output.index("[ERROR]") :].splitlines()[0])
    refused.failed("its acceptance length is 1.", "rope_theta", "target_layer_ids", "`dflash-deploy calibrate`")

    for name in ("several", "short-window"):
        weights, truth = training.trained(name, runtime.python)
        settings = {"dflash_drafter": weights, "dflash_drafter_config": {}, "dflash_calibrate": True}
        run = controller.deploy(**settings).succeeded().says(f"rope_theta = {truth['rope_theta']}")
        offline = float(re.search(r"Calibration found an acceptance length of ([\d.]+\d)", run.output)[1])
        print(name, "offline:", offline, run.row("h1"))
        assert offline == pytest.approx(float(run.row("h1")["acceptance"]), rel=0.1)
    again = controller.deploy(**settings).succeeded()
    assert (again.changed, "This takes minutes" in again.output) == (0, False)
    assert host.sh("ls /opt/dflash").split().count("calibration") == 0


@pytest.mark.sglang
def test_from_sglang(serve):
    python = engines.sglang_python()
    argv = engines.sglang_command(python, assets.target_model(), PORT)
    host, controller = serve(argv, engines.SGLANG_ENV, "sglang", [python.parents[1]])
    # Only what the CPU needs. The model, name, address, context length and dtype come from SGLang.
    cpu_only = {name: engines.VLLM_ARGS[name] for name in ("enforce-eager", "max-num-seqs", "kv-cache-memory-bytes")}
    controller.group.update(dflash_vllm_args=cpu_only, dflash_vllm_env=engines.VLLM_ENV)
    there_and_back(host, controller, "sglang")
