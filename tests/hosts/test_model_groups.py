"""One model on several lab hosts, with stand-in engines."""

import json
import shutil
import time

import pytest
import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.standins.standin.faults import ROOT_CAUSE
from tests.support.balancers import HAPROXY, haproxy_command, under_load
from tests.support.command import command
from tests.support.containers import IMAGE, ContainerHost, container_lab
from tests.support.gpus import STANDINS
from tests.support.lab import CONTROLLER, SCRIPT, why_unavailable
from tests.support.lab_hosts import PORT, lab_controller
from tests.support.model_groups import ModelGroup, model_groups
from tests.support.scene import SGLANG

pytestmark = [pytest.mark.hosts, pytest.mark.slow, pytest.mark.skipif(why_unavailable(), reason=f"{why_unavailable()}")]

LEFT_BEHIND = "ls -d /opt/dflash /etc/systemd/system/dflash* /run/dflash*; pgrep -f 'agent[.]pyz'"


@pytest.fixture
def pair(tmp_path):
    with model_groups(tmp_path) as ((group,), controller):
        yield group, controller


def test_a_group_is_deployed_stopped_started_rolled_back_and_removed_as_one(pair):
    group, controller = pair
    head, follower = group.start_sglang(env={"NCCL_IB_HCA": "mlx5_0"}).hosts
    plans = command(controller, "plan", "--json").json["hosts"]
    assert ["--headless" in plans[name]["command"] for name in ("h1", "h2")] == [False, True]
    assert [host.sh(LEFT_BEHIND, check=False) for host in group.hosts] == ["", ""]

    run = controller.deploy("-vvv").succeeded().says("neither authenticated nor encrypted")

    group.ends_with("vllm")
    assert (run.row("h2")["result"], run.row("h2")["vram"]) == ("deployed", run.row("h1")["vram"])
    key = json.loads(head.sh("cat /opt/dflash/instances/default/group.json"))["followers"][0]["key"]
    assert (len(key), key in run.output) == (64, False)
    part = group.instance(follower).current()
    assert [part.options[name] for name in ("nnodes", "node-rank", "master-addr")] == ["2", "1", "10.77.0.1"]
    wanted = {"VLLM_HOST_IP": "10.77.0.2", "GLOO_SOCKET_IFNAME": "eth0", "NCCL_IB_HCA": "mlx5_0"}
    assert wanted.items() <= part.launch.env.items()
    pids = group.pids()
    assert (controller.deploy().succeeded().changed, group.pids()) == (0, pids)
    controller.run("verify.yml").succeeded().says("It is rank 1, and follows h1")
    assert command(controller, "bench", "--max-tokens", 8, "--json").json["hosts"]["h1"]["runs"]

    # A change to the follower alone restarts both.
    controller.hosts["h2"]["dflash_vllm_env"] = {"NCCL_DEBUG": "INFO"}
    controller.deploy().succeeded()
    assert not set(group.pids()) & set(pids)
    controller.rollback().succeeded()
    assert group.instance(follower).current() == part
    controller.run("playbooks/restart.yml").succeeded()
    controller.run("playbooks/stop.yml").succeeded()
    group.lab.reboot("h2")
    time.sleep(5)
    assert group.pids() == ["0", "0"]
    controller.run("playbooks/start.yml").succeeded()
    group.ends_with("vllm")

    controller.rollback().succeeded()
    group.ends_with("sglang")
    controller.deploy(dflash_vllm_args={"tensor-parallel-size": 1, "data-parallel-size": 2}).succeeded()
    group.ends_with("vllm")
    controller.run("remove.yml").succeeded()
    group.await_generation("sglang")
    assert [host.sh(LEFT_BEHIND, check=False) for host in group.hosts] == ["", ""]
    assert all(host.is_enabled("sglang") for host in group.hosts)


def test_what_would_fail_is_refused_before_any_stop(pair):
    group, controller = pair
    head, follower = group.start_sglang().hosts
    pid, hosts = head.pid(), controller.hosts
    controller.deploy("--limit=h1").failed("switches as one", "leaves out h2")
    controller.run("playbooks/tune.yml").failed("cannot be tuned")
    controller.deploy("-e", "dflash_model_group=").failed("is rank 1 of a model that spans 2 hosts")
    controller.hosts = dict(reversed(hosts.items()))
    controller.deploy().failed("List the host of rank 0 first")
    controller.hosts = hosts
    pipeline = {"tensor-parallel-size": 1, "pipeline-parallel-size": 2}
    controller.deploy(dflash_vllm_args=pipeline).failed("fails its first request")

    hosts["h2"]["dflash_vllm_env"] = {"STANDIN_VERSION": "0.34.0"}
    follower.sh(
        "cp -a /srv/target /srv/kept; for f in /srv/target/*.safetensors; do "
        "printf x | dd of=$f bs=1 conv=notrunc seek=$(($(stat -c %s $f) - 1)); done"
    )
    run = controller.deploy().failed("Here it is 0.34.0, and on h1 0.35.0", "same digest of the target's weights")
    assert "Its follower h2 could not be staged" in run.output
    del hosts["h2"]["dflash_vllm_env"]
    follower.sh("cp -a /srv/kept/. /srv/target")

    follower.sh("ip rule add to 10.77.0.1 ipproto 6 sport 32768-65534 dport 32768-65534 prohibit")
    controller.deploy().failed("Rank 1 (h2): It cannot reach 10.77.0.1", "Open the firewall")
    assert (head.pid(), group.generates()) == (pid, "sglang")
    controller.run("remove.yml").succeeded()
    assert [host.sh(LEFT_BEHIND, check=False) for host in group.hosts] == ["", ""]


@pytest.mark.parametrize(
    ("fault", "said"),
    [("exit-at-start", ["Rank 1 (h2):", ROOT_CAUSE]), ("no-vram", ["Rank 1 (h2): vLLM took 0 MiB on GPU 0"])],
)
def test_a_followers_failure_is_told_and_the_group_is_put_back(pair, fault, said):
    group, controller = pair
    group.start_sglang()
    controller.hosts["h2"]["dflash_vllm_env"] = {"STANDIN_FAULT": fault}
    run = controller.deploy().failed(*said, "is back and answers")
    assert run.row("h2")["result"] == "FAILED"
    group.ends_with("sglang")


def test_three_fresh_hosts_heal_unaided_and_a_busy_group_is_left_alone(tmp_path):
    with model_groups(tmp_path, ranks=3) as ((group,), controller):
        head, second, third = group.hosts
        controller.group |= {"dflash_target": "/srv/target", "dflash_target_remote_src": True, "dflash_port": PORT}
        controller.group |= {"dflash_vllm_args": {"data-parallel-size": 3, "served-model-name": "chat"}}
        controller.group["dflash_listen"] = "0.0.0.0"
        controller.group |= {"dflash_start_timeout": 15, "dflash_prometheus_targets": tmp_path / "targets.json"}
        controller.deploy().succeeded()
        kill = "systemctl kill --kill-whom=main --signal={} dflash-vllm-default"
        for strike in (
            lambda: second.sh(kill.format("KILL")),
            lambda: head.sh(kill.format("KILL")),
            lambda: third.sh(kill.format("STOP")),
            lambda: group.lab.reboot("h3"),
            lambda: group.lab.reboot("h1"),
        ):
            before = second.sh("systemctl show --value --property=InvocationID dflash-vllm-default")
            strike()
            assert wait_until(
                lambda before=before: (
                    group.generates() and before not in second.sh("systemctl show dflash-vllm-default")
                ),
                120,
            ), group.journals()
            group.ends_with("vllm")

        # The follower serves on without its listener, and the clients keep the head from ever being idle.
        pids = group.pids()
        second.sh("systemctl stop dflash-group-default")
        with under_load(f"http://10.77.0.1:{PORT}", [SCRIPT, "run"], group.lab.variables) as load:
            controller.run("status.yml").failed(
                "Rank 1 (h2) cannot be reached", "is not running, so the group cannot heal"
            )
            time.sleep(35)
        assert (group.pids(), load["failed"]) == (pids, [])
        controller.run("playbooks/prometheus.yml").succeeded().says("since it follows h1")
        targets = [each["targets"][0] for each in json.loads((tmp_path / "targets.json").read_text())]
        assert targets == [f"10.77.0.1:{PORT}", "10.77.0.1:29700"]
        metrics = third.sh(
            "python3",
            input=f"import urllib.request as w; print(w.urlopen('http://{targets[1]}/metrics').read().decode())",
        )
        assert 'dflash:rank_up{rank="1",rank_host="h2"} 0\ndflash:rank_up{rank="2",rank_host="h3"} 1' in metrics

        # With its link cut, requests would hang. They are refused instead, until it is back.
        second.sh("systemctl start dflash-group-default")
        group.lab.cut("h3")
        assert wait_until(lambda: head.engine() is None, 120), group.journals()
        group.lab.mend("h3")
        group.ends_with("vllm")
        controller.run("status.yml").succeeded().says("Its ranks were started again")


def test_init_finds_the_groups_and_two_roll_behind_haproxy(tmp_path):
    if not HAPROXY:
        pytest.skip("needs haproxy")
    with model_groups(tmp_path, groups=2) as (groups, controller):
        lab = groups[0].lab
        for group in groups:
            group.start_sglang("--served-model-name", "chat")
        inventory, reach = tmp_path / "found.yml", f"--ssh-common-args=-F {lab.ssh_config}"
        said = command(controller, "init", "h4", "h1", "h3", "h2", reach, "--output", inventory)
        assert said.status == 0, said
        hosts = yaml.safe_load(inventory.read_text())["gpu_hosts"]["hosts"]
        assert [(name, own["dflash_model_group"]) for name, own in hosts.items()] == [
            ("h3", "h3"),
            ("h4", "h3"),
            ("h1", "h1"),
            ("h2", "h1"),
        ]

        heads = {name: f"{lab.address(name)}:{PORT}" for name in ("h1", "h3")}
        controller.group["dflash_balancers"] = [f"haproxy://{CONTROLLER}:9999"]
        with lab.running(haproxy_command(tmp_path, f"{CONTROLLER}:8080", f"{CONTROLLER}:9999", heads)):
            assert wait_until(lambda: ":8080" in lab.run(["ss", "-Hltn"]).stdout, 30)
            with under_load(f"http://{CONTROLLER}:8080", [SCRIPT, "run"], lab.variables) as load:
                controller.deploy().succeeded()
                assert [group.generates() for group in groups] == ["vllm"] * 2
                controller.rollback().succeeded()
            assert (load["failed"], load["answered"] > 50) == ([], True)

            # Two hosts fail, and count as the one failure that is tolerated.
            controller.hosts["h2"]["dflash_vllm_env"] = {"STANDIN_VERSION": "0.34.0"}
            run = controller.deploy(dflash_max_failures=1).failed()
        assert [run.row(name)["result"] for name in lab.hosts] == ["FAILED", "FAILED", "deployed", "deployed"]


def test_a_group_runs_in_containers(tmp_path, target, drafter):
    with container_lab().up(2, [STANDINS]) as lab:
        hosts = [ContainerHost(lab, "podman", name=name).add_gpus() for name in lab.hosts]
        for host in hosts:
            shutil.copytree(target, lab.root(host.name) / "srv/target")
            host.add_image()
        group = ModelGroup(hosts).start_sglang()
        settings = {"dflash_vllm_image": IMAGE, "dflash_container_args": hosts[0].arguments, "dflash_model_group": "a"}
        controller = lab_controller(lab, tmp_path, dflash_drafter=drafter, **settings)

        controller.deploy().succeeded()
        lab.reboot("h2")

        group.ends_with("vllm")
        assert [host.containers("--all") for host in hosts] == [["dflash-vllm-default"]] * 2
        controller.rollback().succeeded()
        group.ends_with("sglang")


def test_a_server_of_the_operators_own_is_never_stopped_by_staging_or_by_the_watcher(pair):
    group, controller = pair
    head, follower = group.hosts
    for host in group.hosts:
        host.install_unit(SGLANG, {"PYTHONPATH": STANDINS}, name="alone")
        host.await_engine("sglang")
    controller.deploy().failed("SGLang (alone.service) is no rank of the server on h1")
    follower.sh("systemctl disable --now alone")
    controller.group |= {"dflash_target": "/srv/target", "dflash_target_remote_src": True}

    controller.deploy().succeeded()
    head.sh("systemctl stop dflash-group-default dflash-vllm-default; systemctl start alone")
    head.await_engine("sglang")
    head.sh("systemctl start dflash-group-default; sleep 8")
    assert (head.engine(), group.pids()[0]) == ("sglang", "0")

    controller.rollback().succeeded()
    assert wait_until(lambda: group.pids() == ["0", "0"], 30), group.journals()


def test_a_follower_is_not_switched_alone_and_can_be_removed_once_its_head_is_gone(pair):
    group, controller = pair
    group.start_sglang()
    controller.deploy().succeeded()
    alone = ("--limit=h2", "-e", "dflash_model_group=")
    controller.rollback(*alone).failed("It follows h1 in the model group group0")
    controller.run("remove.yml", *alone).failed("If that host is gone for good")
    group.lab.cut("h1")

    controller.run("remove.yml", *alone, dflash_rollback_to="nothing").succeeded()

    assert group.hosts[1].sh(LEFT_BEHIND, check=False) == ""
