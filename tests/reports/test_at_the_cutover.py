"""Failures that people have reported in public, and that show only once a server is stopped or started."""

import json
import sys

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._gpus.nvidia import read_gpus
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import with_descendants
from tests.support.holds import Hold


@pytest.mark.parametrize(
    ("fault", "values", "cause"),
    [
        pytest.param("die-on-first-request", {}, "The engine has died", id="an assertion on the first request"),
        pytest.param("accept-nothing", {}, "its acceptance length is 1.00", id="a quantised drafter"),
        pytest.param("die-on-long-prompt", {}, "failed on a long prompt", id="out of memory on an 8K prompt"),
        pytest.param("slow", {"min_speedup": 1}, "below dflash_min_speedup", id="slower than plain decoding"),
        pytest.param("exit-at-start", {"start_timeout": 1800}, "exited before", id="no long wait for a dead server"),
    ],
)
def test_the_gate_refuses(host, steps, fault, values, cause):
    host.start_sglang()
    assert cause in steps.deploy(fault, **values)["msg"]
    assert host.engine() == "sglang"


def test_acceptance_that_collapses_beyond_the_window_is_a_warning(host, steps):
    steps.config["sliding_window"] = 2048
    (steps.drafter / "config.json").write_text(json.dumps(steps.config))
    host.start_sglang()
    result = steps.deploy("collapse-on-long-prompt")
    assert result["result"] == "deployed"
    assert result["cautions"][0].startswith("Acceptance collapses on a long prompt: 1.00")


def test_a_good_drafter_is_not_judged_by_the_models_thinking(host, steps):
    host.start_sglang("--reasoning-parser", "qwen3")
    result = steps.deploy()
    assert (result["acceptance_length"], result["cautions"]) == (4, [])
    assert min(result["tokens_per_second_before"], result["tokens_per_second"]) > 0


def test_workers_that_outlive_either_server_are_ended(host, steps):
    orphans = with_descendants([host.start_sglang(env={"STANDIN_FAULT": "leave-child"})])
    assert steps.deploy("leave-child")["vram_mib"] > 70_000
    orphans |= with_descendants([host.server()])
    steps.rollback()
    assert (len(orphans), any(process.alive() for process in orphans)) == (4, False)
    assert [user.name for user in read_gpus()[0].processes] == ["sglang::scheduler"]


@pytest.mark.slow
def test_a_frozen_engine_that_still_lists_its_models(host, steps):
    host.start_sglang()
    Hold(host.gpu_folder, "vllm-chat")
    assert "gave no answer (timed out)" in steps.deploy(start_timeout=10)["msg"]
    assert host.engine() == "sglang"


def test_a_command_that_only_one_entry_point_takes_comes_back_unchanged(host, steps):
    (host.folder / "config.yaml").write_text(f"model-path: {host.target}\nport: {host.port}\n")
    old = host.start([sys.executable, "-m", "sglang.launch_server", "--config", "config.yaml"])
    launch = old.argv(), old.link("cwd"), old.environment()
    steps.deploy()
    steps.rollback()
    assert (host.server().argv(), host.server().link("cwd"), host.server().environment()) == launch
