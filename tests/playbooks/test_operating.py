"""The playbooks for after the deploy, over a fleet with one host of each kind."""

import json

import pytest

from tests.support.local import free_port

pytestmark = pytest.mark.slow


def test_a_fleet_is_read_past_a_dead_host_and_then_given_back(controller, add_host, tmp_path):
    deployed, bare, damaged = map(add_host, ("deployed", "bare", "damaged"))
    deployed.start_sglang("--api-key", "sk-very-secret")
    controller.deploy("--limit", "deployed").succeeded()
    controller.group = {"dflash_prometheus_targets": tmp_path / "targets.json"}
    damaged.instance.folder.mkdir(parents=True)
    (damaged.instance.folder / "state.json").write_text("{")
    controller.hosts = {"dead": {"ansible_host": "127.0.0.1", "ansible_port": free_port()}, **controller.hosts}

    run = controller.run("status.yml", "-vvv").failed("dead: It cannot be reached", "state.json is damaged")
    assert [run.row(name)["release"] for name in controller.hosts] == [
        "UNREACHABLE",
        deployed.instance.state().current,
        "not deployed",
        "unknown",
    ]
    assert (run.changed, "sk-very-secret" in run.output, bare.root.exists()) == (0, False, False)
    controller.run("verify.yml", "--limit", "deployed,bare").succeeded().says("passed, with acceptance length 4.00")
    # The gate's own requests have been logged since the start, which is further back than the default reaches.
    controller.run("playbooks/logs.yml", dflash_log_lines=500).failed("== dead", "Application startup complete")
    controller.run("playbooks/releases.yml").failed("== dead", "current vLLM+DFlash", "No releases.")
    controller.run("playbooks/prometheus.yml").failed("targets.json was written")
    (group,) = json.loads((tmp_path / "targets.json").read_text())
    assert group["targets"] == [f"127.0.0.1:{deployed.port}"]

    (deployed.drafter_folder() / "config.json").write_text("{}")
    assert controller.run("status.yml", "--limit", "deployed").failed("has changed").row("deployed")["drift"] == "YES"

    run = controller.run("remove.yml").failed("state.json is damaged")
    assert [run.row(name)["result"] for name in controller.hosts] == ["UNREACHABLE", "removed", "unchanged", "FAILED"]
    assert (deployed.engine("sk-very-secret"), deployed.root.exists()) == ("sglang", False)
