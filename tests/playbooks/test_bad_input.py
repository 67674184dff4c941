"""Each mistake gives one error, and the old server never notices."""

import json

import pytest


@pytest.mark.parametrize(
    ("variables", "phrases"),
    [
        ({"dflash_drafter": "~/not-there.safetensors"}, ["not-there.safetensors does not exist on the controller"]),
        ({"dflash_drafter_sha256": "ab" * 32}, ["has the SHA-256 checksum", "dflash_drafter_sha256 is abab"]),
        ({"dflash_prot": 8000}, ["dflash_prot is not a setting. Did you mean dflash_port?"]),
        ({"dflash_port": "eighty"}, ["dflash_port must be a whole number, not 'eighty'"]),
    ],
    ids=["missing drafter", "wrong checksum", "mistyped", "ill-typed"],
)
def test_one_clear_error(controller, host, variables, phrases):
    old = host.start_sglang()
    run = controller.deploy(**variables).failed("gpu1: ", *phrases)
    assert run.errors == 1
    assert host.server() == old


@pytest.mark.parametrize("playbook", ["deploy.yml", "rollback.yml"])
def test_an_inventory_without_hosts(controller, playbook):
    assert controller.run(playbook).failed("No host was chosen").errors == 1


def test_a_limit_that_leaves_out_every_gpu_host(controller, host):
    assert controller.deploy("-i", "web1.example.com,", "--limit", "web1.example.com").failed("No host was chosen")


def test_a_limit_without_an_inventory(controller):
    assert controller.deploy("--limit", "gpu1").failed("No host was chosen").errors == 1


@pytest.mark.parametrize("flags", [[], ["--tags", "weights"]], ids=["whole", "weights"])
def test_a_run_that_ends_in_staging_leaves_a_report_with_the_cause(controller, host, flags):
    host.start_sglang()
    run = controller.deploy(*flags, dflash_drafter="/not-there.safetensors").failed()
    (report,) = controller.folder.glob("controller-state/dflash-deploy/reports/*.json")
    assert "does not exist on the controller" in json.loads(report.read_text())["hosts"]["gpu1"]["msg"]
    assert (run.row("gpu1")["result"], run.errors) == ("FAILED", 1)
