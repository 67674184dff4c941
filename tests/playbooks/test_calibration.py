"""dflash_calibrate in a fleet. A script stands in for PyTorch's part."""

import json
import sys

import pytest

from tests.support.gpus import STANDINS

pytestmark = pytest.mark.slow


def test_one_host_measures_for_all_and_the_result_is_kept(controller, add_host, tmp_path):
    hosts = [add_host(name) for name in ("gpu1", "gpu2")]
    for host in hosts:
        host.start_sglang()
    scripts = {
        "vllm": f'exec {STANDINS / "bin/vllm"} "$@"',
        "python": f'[ "$1" = -m ] && set -- {STANDINS}/calibration.py {tmp_path}/jobs; exec {sys.executable} "$@"',
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    controller.group.update(dflash_calibrate=True, dflash_vllm_command=tmp_path / "vllm")

    controller.deploy("--check").succeeded().says("A real run first measures target_layer_ids")
    controller.deploy("--tags", "stage").succeeded().says("target_layer_ids = [0, 1, 2]: measured")
    assert "A real run first measures" not in controller.deploy("--check").succeeded().output
    (job,) = map(json.loads, (tmp_path / "jobs").read_text().splitlines())
    assert len(job["replies"]) == 6
    for host in hosts:
        (config,) = host.root.glob("drafters/*/config.json")
        assert json.loads(config.read_text())["dflash_config"]["target_layer_ids"] == [0, 1, 2]

    misfit = controller.deploy(dflash_probe_prompts=["misfit"]).failed("not made for this target")
    assert (len((tmp_path / "jobs").read_text().splitlines()), misfit.errors > 0) == (2, True)
    assert [host.engine() for host in hosts] == ["sglang", "sglang"]
