"""Releases in real Docker and real podman, with stand-in engines and simulated GPUs."""

import json

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.command import command
from tests.support.containers import IMAGE
from tests.support.gpus import STANDINS, Gpus
from tests.support.lab_hosts import PORT
from tests.support.scene import SGLANG

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

KEY = "sk-0123456789abcdef"
OURS = "dflash-vllm-default"
BOTH = pytest.mark.parametrize("runs", ["docker", "podman"])


def under_a_unit(host, *options):
    host.install_unit([*SGLANG, *options], {"PYTHONPATH": STANDINS, "LD_LIBRARY_PATH": "/opt/old/lib"})
    host.await_engine("sglang")


def variables(details):
    return dict(each.split("=", 1) for each in details["Config"]["Env"])


@BOTH
def test_from_a_unit_into_a_container_and_back(container_host, image_controller, runs):
    host = container_host(runs)
    controller = image_controller(host)
    under_a_unit(host)
    plan = command(controller, "plan", "--json").json["hosts"]["h1"]
    assert plan["command"][:2] == [f"/usr/bin/{runs}", "run"]
    assert (host.sh("ls -d /opt/dflash", check=False), host.containers("--all")) == ("", [])

    controller.deploy().succeeded()

    details, uuid = host.inspect(), Gpus().uuids[0]
    assert (host.engine(), host.user(), details["HostConfig"]["NetworkMode"]) == ("vllm", "llm", "host")
    assert (details["HostConfig"]["Privileged"], details["HostConfig"]["ShmSize"]) == (False, 16 << 30)
    assert (variables(details)["CUDA_VISIBLE_DEVICES"], "LD_LIBRARY_PATH" in variables(details)) == (uuid, False)
    if runs == "docker":
        assert host.sh("cat /run/granted") == f"NVIDIA_VISIBLE_DEVICES={uuid}"
    else:
        assert [name for name in variables(details) if "GRANTED" in name] == ["GRANTED_0"]
    home = variables(details)["HOME"]
    assert {each["Source"] for each in details["Mounts"] if each["RW"]} - {"/var/lib/standin-gpus"} == {home}
    host.sh(f"{runs} exec {OURS} touch {home}/compiled")
    assert controller.deploy().succeeded().changed == 0
    controller.run("verify.yml").succeeded().says("probes: passed")
    controller.run("playbooks/logs.yml").succeeded().says("POST /v1/chat/completions")

    # The container outlives its client, and must give way to the next.
    host.sh(f"systemctl kill --signal=KILL {OURS}")
    assert wait_until(lambda: host.sh(f"{runs} ps -q --no-trunc") not in ("", details["Id"]), 60)
    host.await_engine("vllm")
    host.sh(f"systemctl kill --signal=KILL {OURS}; systemctl stop {OURS}")
    assert wait_until(lambda: host.containers("--all") == [], 30)
    host.lab.reboot("h1")
    host.await_engine("vllm")
    assert host.sh(f"{runs} exec {OURS} ls {home}") == "compiled"
    controller.run("status.yml").succeeded()

    controller.rollback().succeeded()
    assert (host.engine(), host.containers("--all")) == ("sglang", [])
    controller.run("remove.yml").succeeded()
    assert (host.sh("ls -d /opt/dflash", check=False), bool(host.image_id(IMAGE))) == ("", True)


def test_a_compose_service_keeps_its_names_and_its_private_port(container_host, image_controller):
    host = container_host("docker")
    controller = image_controller(host)
    host.compose(ports=[f"127.0.0.1:{PORT}:8000"], user="1234:1234")
    before = host.inspect("shop_llm_1")
    on_the_host = {"dflash_vllm_image": None, "dflash_vllm_command": STANDINS / "bin/vllm"}
    controller.deploy("--check", **on_the_host).failed(
        "shop_client_1 can reach it as llm or shop_llm_1", "dflash_vllm_image: vllm/vllm-openai:v0.35.0"
    )

    refused = controller.deploy(dflash_vllm_env={"STANDIN_FAULT": "accept-nothing"})
    refused.failed("its acceptance length is 1.00", "SGLang (container shop_llm_1) is back and answers")
    assert (host.containers("--all"), host.engine_by_name("llm")) == (["shop_client_1", "shop_llm_1"], "sglang")

    controller.deploy().succeeded()
    assert [host.engine_by_name(name) for name in ("llm", "shop_llm_1")] == ["vllm", "vllm"]
    assert host.sh(f"ss -Hltn 'sport = {PORT}'").split()[3::5] == [f"127.0.0.1:{PORT}"]
    assert host.inspect()["Config"]["User"] == "1234:1234"
    assert controller.deploy().succeeded().changed == 0
    controller.run("status.yml").succeeded()

    host.lab.reboot("h1")
    host.await_engine("vllm")
    assert wait_until(lambda: host.containers() == [OURS, "shop_client_1"], 30), host.containers()
    assert host.engine_by_name("llm") == "vllm"
    controller.deploy(**on_the_host).failed("shop_client_1 can reach it as llm", "add network_names to dflash_may_lose")

    controller.rollback(dflash_rollback_to="original").succeeded()
    host.lab.reboot("h1")
    host.await_engine("sglang")
    after = host.inspect("shop_llm_1")
    assert (after["Id"], after["HostConfig"]["RestartPolicy"]) == (before["Id"], before["HostConfig"]["RestartPolicy"])
    assert OURS not in host.containers("--all")


def test_the_port_is_served_after_the_compose_project_has_gone(container_host, image_controller):
    host = container_host("docker")
    controller = image_controller(host)
    host.compose(networks=["front", "back"])
    controller.deploy().failed("Docker before 25 can start a container on only one")
    on_one = [*host.arguments, "--network", "shop_front"]
    controller.deploy(dflash_container_args=on_one).failed("on the network shop_back")
    controller.deploy(dflash_container_args=on_one, dflash_may_lose=["network_names"]).succeeded()
    assert host.engine_by_name("llm") == "vllm"

    host.sh(f"systemctl stop {OURS}; docker-compose -f /etc/shop/compose.yml down; systemctl start {OURS}")

    host.await_engine("vllm")
    controller.rollback().failed("Put the container back first")
    assert host.engine() == "vllm"


@BOTH
def test_a_missing_toolkit_is_named_before_any_stop(container_host, image_controller, runs):
    host = container_host(runs, toolkit=False)
    controller = image_controller(host)
    under_a_unit(host)
    pid = host.pid()
    for flags in (["--check"], []):
        run = controller.deploy(*flags).failed(f"{runs} cannot grant GPUs", "nvidia-container-toolkit")
        assert "problems" not in run.output
    controller.deploy(dflash_container_args=["--no-such-option"]).failed(f"{runs} cannot run {IMAGE}")
    assert (host.pid(), host.containers("--all")) == (pid, [])

    host.add_toolkit()
    controller.deploy().succeeded()
    started = host.inspect()["Id"]
    host.sh("rm -f /etc/cdi/* /usr/bin/nvidia-container-runtime-hook")
    controller.run("playbooks/restart.yml").failed("cannot grant GPUs")
    assert host.inspect()["Id"] == started


@BOTH
def test_a_host_moves_between_images_and_an_environment(container_host, image_controller, runs):
    host = container_host(runs)
    controller = image_controller(host)
    controller.group |= {"dflash_api_key": [KEY, f"{KEY}-2"], "dflash_vllm_env": {"ODD": "a b\n$c", "HF_TOKEN": KEY}}
    controller.group |= {"dflash_target": '/srv/a, "b":c', "dflash_target_remote_src": True}
    controller.group["dflash_vllm_command"] = STANDINS / "bin/vllm"
    host.sh("ln -s target '/srv/a, \"b\":c'")
    under_a_unit(host)
    controller.deploy(dflash_vllm_image=None).succeeded()
    first = host.image_id(IMAGE)

    run = controller.deploy().succeeded()
    assert KEY not in run.output + host.sh("cat /proc/[0-9]*/cmdline /etc/systemd/system/dflash*", check=False)
    assert variables(host.inspect())["ODD"] == "a b\n$c"

    second = host.add_image(content="touch etc/newer")
    controller.run("playbooks/restart.yml").succeeded()
    assert host.inspect()["Image"].removeprefix("sha256:") == first
    controller.deploy().succeeded()
    assert host.inspect()["Image"].removeprefix("sha256:") == second
    controller.rollback().succeeded()
    assert host.inspect()["Image"].removeprefix("sha256:") == first

    controller.deploy(dflash_vllm_image=None).succeeded()
    assert (host.containers("--all"), host.user()) == ([], "llm")
    host.sh(f"{runs} rmi {first}")
    controller.rollback().failed(f"its image, sha256:{first}", "is gone")


@BOTH
def test_under_supervisord_and_as_root_where_the_image_needs_it(container_host, image_controller, runs):
    host = container_host(runs)
    controller = image_controller(host)
    closed = f"ln -s {STANDINS}/bin/vllm root/vllm; chmod 700 root"
    host.add_image(entry_point=["/root/vllm", "serve"], content=closed)
    controller.group["dflash_service_manager"] = "supervisord"
    under_a_unit(host)

    controller.deploy().succeeded().says("as llm, so it will run as root in its container")

    assert (host.user(), controller.deploy().succeeded().changed) == ("root", 0)
    started = host.inspect()["Id"]
    host.sh(f"pkill -KILL -f '^/usr/bin/{runs} run'")
    assert wait_until(lambda: host.sh(f"{runs} ps -q --no-trunc") not in ("", started), 60)
    host.await_engine("vllm")
    controller.run("playbooks/stop.yml").succeeded()
    assert (host.engine(), host.containers("--all")) == (None, [])
    controller.deploy(dflash_vllm_image=None, dflash_vllm_command=STANDINS / "bin/vllm").succeeded()
    assert host.user() == "llm"


@BOTH
def test_a_tune_runs_its_candidates_in_containers(container_host, image_controller, runs):
    host = container_host(runs)
    controller = image_controller(host)
    host.compose() if runs == "docker" else under_a_unit(host)
    controller.deploy(dflash_use_spare_gpus=True).succeeded().says("It passed the gate on GPU 1 first")
    started = host.inspect()["Id"]

    tuned = command(controller, "tune", "--tokens", "0,3", "--max-tokens", 16, "--json").json["hosts"]["h1"]

    assert [each["tokens"] for each in tuned["candidates"]] == [0, 3], json.dumps(tuned)
    assert (host.inspect()["Id"], [each for each in host.containers("--all") if "dflash" in each]) == (started, [OURS])


def test_a_unit_that_starts_a_container_slowly_is_told_from_ours_and_comes_back(container_host, image_controller):
    host = container_host("docker")
    controller = image_controller(host)
    host.compose(entrypoint=["sh", "-c", 'sleep 3; exec "$$@"', "sh"])
    up = "/usr/bin/docker-compose -f /etc/shop/compose.yml up -d llm"
    host.write(
        "/etc/systemd/system/shop.service",
        f"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={up}\n[Install]\nWantedBy=multi-user.target\n",
    )
    host.sh("docker rm -f shop_client_1; systemctl enable --now shop")
    controller.deploy().succeeded()

    host.sh("systemctl enable shop")
    controller.run("playbooks/restart.yml").succeeded()
    assert not host.is_enabled("shop")

    controller.rollback().succeeded()
    assert (host.engine(), host.is_enabled("shop"), host.containers("--all")) == ("sglang", True, ["shop_llm_1"])


def test_a_container_is_stopped_while_docker_is_down(container_host, image_controller):
    host = container_host("docker")
    controller = image_controller(host)
    host.sh("sed -i 's/{/{\"live-restore\": true, /' /etc/docker/daemon.json; systemctl restart docker")
    under_a_unit(host)
    controller.deploy().succeeded()
    # Its client would end with the daemon, and the unit would then remove it.
    host.sh(f"systemctl kill --signal=STOP {OURS}; systemctl mask --now docker.socket docker")
    assert host.engine() == "vllm"

    controller.rollback(dflash_drain_timeout=1).succeeded()

    assert (host.engine(), host.sh("pgrep -fc 'VLL[M]::'", check=False)) == ("sglang", "0")
