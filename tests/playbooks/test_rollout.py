"""The canary, tolerating failed hosts, and undoing a rollout that halted. Each host costs seconds in each run."""

import json
import re
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.playbooks import own_playbook, roles

EXITS = {"STANDIN_FAULT": "exit-at-start"}


def fleet_of(count, add_host):
    hosts = [add_host(f"gpu{number + 1}") for number in range(count)]
    for host in hosts:
        host.start_sglang()
    return hosts


def results(run, controller):
    return [run.row(name)["result"] for name in controller.hosts]


@pytest.mark.slow
def test_a_rollout_halts_past_its_tolerance_can_undo_its_own_run_and_then_continues(controller, add_host):
    fleet = fleet_of(4, add_host)
    controller.group["dflash_serial"] = 1
    fleet[1].variables["dflash_drafter"] = "/no/drafter"
    fleet[2].variables["dflash_vllm_env"] = EXITS

    run = controller.deploy(dflash_max_failures="25%").failed()
    assert results(run, controller) == ["deployed", "FAILED", "FAILED", "halted"]

    del fleet[1].variables["dflash_drafter"]
    run = controller.deploy(dflash_rollback_on_halt=True).failed("rolled back because the rollout halted")
    assert results(run, controller) == ["unchanged", "rolled back", "FAILED", "halted"]
    assert [host.engine() for host in fleet] == ["vllm", "sglang", "sglang", "sglang"]

    fleet[1].variables["dflash_drafter"] = "/no/drafter"
    del fleet[2].variables["dflash_vllm_env"]
    run = controller.deploy(dflash_max_failures=1).failed()
    assert results(run, controller) == ["unchanged", "FAILED", "deployed", "deployed"]


def test_the_canary_is_the_first_host_that_switches(controller, add_host):
    fleet = fleet_of(3, add_host)
    controller.group["dflash_serial"] = [1, "100%"]
    fleet[0].variables["dflash_drafter"] = "/no/drafter"
    fleet[1].variables["dflash_vllm_env"] = EXITS

    run = controller.deploy(dflash_max_failures=1).failed()

    assert results(run, controller) == ["FAILED", "FAILED", "halted"]


@pytest.mark.slow
def test_after_a_failed_canary_the_next_host_is_one(controller, add_host):
    fleet = fleet_of(5, add_host)
    controller.group.update(dflash_serial=[1, "100%"], dflash_max_failures=1)
    for host in fleet[:2]:
        host.variables["dflash_vllm_env"] = EXITS
    assert results(controller.deploy().failed(), controller) == ["FAILED", "FAILED", "halted", "halted", "halted"]

    run = controller.deploy(dflash_max_failures=2).failed()

    assert results(run, controller) == ["FAILED", "FAILED", "deployed", "deployed", "deployed"]
    assert run.output.count("Health: /health answers") == 3
    report = json.loads(Path(re.search(r"Report: (.*)html", run.output)[1] + "json").read_text())["hosts"]
    began = [next(s["began"] for s in host["steps"] if s["step"].startswith("Preparing")) for host in report.values()]
    ended = [host["steps"][-1]["began"] + host["steps"][-1]["seconds"] for host in report.values()]
    assert [ended[0] < began[1], ended[1] < began[2], ended[2] < min(began[3:])] == [True] * 3
    assert max(began[3:]) < min(ended[3:])


@pytest.mark.slow
def test_a_halt_undoes_a_canary_that_followed_a_failed_one(controller, add_host):
    fleet = fleet_of(3, add_host)
    for host in fleet[::2]:
        host.variables["dflash_vllm_env"] = EXITS
    run = controller.deploy(dflash_serial=[1, 2], dflash_max_failures=1, dflash_rollback_on_halt=True).failed()
    assert results(run, controller) == ["FAILED", "rolled back", "FAILED"]


@pytest.mark.slow
def test_a_host_that_failed_in_an_earlier_play_counts_as_failed_and_is_no_canary(controller, add_host):
    fleet = fleet_of(3, add_host)
    controller.group["dflash_serial"] = [1, "100%"]
    fleet[1].variables["dflash_vllm_env"] = EXITS
    own = {"hosts": "gpu_hosts", "gather_facts": False, "tasks": [{"fail": {}, "when": "inventory_hostname == 'gpu1'"}]}

    run = controller.run(
        own_playbook(controller, own, {"import_playbook": "dflash.deploy.deploy"}), dflash_max_failures=1
    )

    assert results(run.failed(), controller) == ["FAILED", "FAILED", "halted"]


@pytest.mark.slow
def test_a_canary_that_runs_into_ansibles_task_timeout_halts_the_rollout(controller, add_host):
    fleet = fleet_of(2, add_host)
    controller.env["ANSIBLE_TASK_TIMEOUT"] = "20"
    fleet[0].variables["dflash_vllm_env"] = {"STANDIN_FAULT": "hang-at-start"}

    run = controller.deploy(dflash_serial=1, dflash_start_timeout=25).failed()

    assert results(run, controller) == ["FAILED", "halted"]
    assert wait_until(lambda: fleet[0].engine() == "sglang" and not fleet[0].instance.state().pending, 60)


@pytest.mark.slow
def test_a_rollback_in_a_play_of_ones_own_is_no_failure(controller, add_host):
    fleet_of(1, add_host)
    tasks = roles(
        "dflash", "survey", "weights", "vllm", "drafter", "vllm/release", "cutover", "cutover/rollback", "summary"
    )
    run = controller.run(own_playbook(controller, {"hosts": "all", "gather_facts": False, "tasks": tasks}))
    assert results(run.succeeded(), controller) == ["rolled back"]
