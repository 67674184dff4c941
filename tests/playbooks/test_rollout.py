"""The canary, tolerating failed hosts, and undoing a rollout that halted. Each host costs seconds in each run."""

EXITS = {"STANDIN_FAULT": "exit-at-start"}


def fleet_of(count, add_host):
    hosts = [add_host(f"gpu{number + 1}") for number in range(count)]
    for host in hosts:
        host.start_sglang()
    return hosts


def results(run, controller):
    return [run.row(name)["result"] for name in controller.hosts]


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
