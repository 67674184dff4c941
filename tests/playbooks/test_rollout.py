"""Tolerating failed hosts, and undoing a rollout that halted."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(controller, add_host):
    hosts = [add_host(f"gpu{number}") for number in (1, 2, 3, 4)]
    for host in hosts:
        host.start_sglang()
    controller.group["dflash_serial"] = 1
    return hosts


def results(run, controller):
    return [run.row(name)["result"] for name in controller.hosts]


def test_failures_within_the_tolerance_and_a_second_run_that_continues(controller, fleet):
    fleet[1].variables["dflash_drafter"] = "/no/drafter"
    fleet[2].variables["dflash_vllm_env"] = {"STANDIN_FAULT": "exit-at-start"}

    run = controller.deploy(dflash_max_failures="25%").failed()
    assert results(run, controller) == ["deployed", "FAILED", "FAILED", "halted"]

    del fleet[2].variables["dflash_vllm_env"]
    run = controller.deploy(dflash_max_failures=1).failed()
    assert results(run, controller) == ["unchanged", "FAILED", "deployed", "deployed"]


def test_a_halt_can_undo_this_run_and_no_more(controller, fleet):
    controller.deploy("--limit", "gpu1").succeeded()
    fleet[2].variables["dflash_vllm_env"] = {"STANDIN_FAULT": "exit-at-start"}

    run = controller.deploy(dflash_rollback_on_halt=True).failed("rolled back because the rollout halted")

    assert results(run, controller) == ["unchanged", "rolled back", "FAILED", "halted"]
    assert [host.engine() for host in fleet] == ["vllm", "sglang", "sglang", "sglang"]


def test_the_canary_is_the_first_host_that_switches(controller, fleet):
    controller.group["dflash_serial"] = [1, "100%"]
    fleet[0].variables["dflash_drafter"] = "/no/drafter"
    fleet[1].variables["dflash_vllm_env"] = {"STANDIN_FAULT": "exit-at-start"}

    run = controller.deploy(dflash_max_failures=1).failed()

    assert results(run, controller) == ["FAILED", "FAILED", "halted", "halted"]
