"""Real vLLM with DFlash in real Docker and real podman. The image borrows the host's copy of vLLM."""

import re

import pytest

from dflash_deploy._demo import assets
from tests.support import engines, training
from tests.support.containers import IMAGE, ContainerHost, container_lab
from tests.support.gpus import STANDINS
from tests.support.scene import SGLANG
from tests.support.tiny import BEYOND_IT, START_TIMEOUT, random_drafter, shares, tiny_controller, vllm_folders

pytestmark = [pytest.mark.vllm, pytest.mark.hosts, pytest.mark.slow]


@pytest.fixture
def serve(runtime, drafter, tmp_path):
    """Boot a host with a stand-in SGLang, under Compose for Docker and under a unit for podman."""
    with container_lab() as lab:

        def boot(runs):
            lab.up(1, [STANDINS, *shares(runtime)])
            host = ContainerHost(lab, runs, vllm_folders(runtime))
            host.add_image(entry_point=[runtime.command, "serve"])
            # Its files are links to the hub cache, which the operator's arguments do not mount.
            host.sh(f"ln -s {assets.target_model()} /srv/target")
            if runs == "docker":
                host.compose()
            else:
                host.install_unit(SGLANG, {"PYTHONPATH": STANDINS})
                host.await_engine("sglang")
            settings = {"vllm_image": IMAGE, "container_args": host.arguments, "may_lose": BEYOND_IT}
            settings |= {"vllm_args": engines.VLLM_ARGS, "vllm_env": engines.VLLM_ENV}
            return host, tiny_controller(lab, tmp_path, drafter, **{f"dflash_{k}": v for k, v in settings.items()})

        yield boot


@pytest.mark.parametrize(("runs", "old"), [("docker", "container shop_llm_1"), ("podman", "sglang.service")])
def test_there_and_back(serve, tmp_path, runs, old):
    host, controller = serve(runs)
    typo = {**engines.VLLM_ARGS, "max-modle-len": 9}
    controller.deploy(dflash_vllm_args=typo).failed("Did you mean --max-model-len?")

    refused = controller.deploy(dflash_drafter=random_drafter(tmp_path / "random"))
    refused.failed("It is healthy, but its acceptance length is 1.0", f"SGLang ({old}) is back and answers")
    assert (host.engine(), "dflash-vllm-default" in host.containers("--all")) == ("sglang", False)

    run = controller.deploy().succeeded()
    print(run.summary)
    assert float(run.row("h1")["acceptance"]) > 2
    assert "could not be rehearsed" not in run.output
    assert host.sh("ls /opt/dflash/instances/default/container-home-*/.cache/vllm/modelinfos")

    host.lab.reboot("h1")
    host.await_engine("vllm", START_TIMEOUT)
    controller.run("verify.yml").succeeded().says("probes: passed")
    assert runs == "podman" or host.engine_by_name("llm") == "vllm"

    controller.rollback().succeeded()
    assert (host.engine(), "dflash-vllm-default" in host.containers("--all")) == ("sglang", False)


def test_calibration_runs_in_the_image(serve, runtime):
    host, controller = serve("podman")
    weights, truth = training.trained("several", runtime.python)
    # A stand-in's answers are not this target's.
    host.sh("systemctl disable --now sglang")
    settings = {"drafter": weights, "drafter_config": {}, "calibrate": True}
    settings |= {"target": "/srv/target", "target_remote_src": True}

    run = controller.deploy("--tags", "stage", **{f"dflash_{k}": v for k, v in settings.items()})

    run.succeeded().says(f"rope_theta = {truth['rope_theta']}")
    assert float(re.search(r"Calibration found an acceptance length of ([\d.]+\d)", run.output)[1]) > 2
    assert host.containers("--all") == []
