"""Disks, transfers, engines and neighbours that misbehave. A client polls throughout."""

import pytest

from tests.support.lab_hosts import PORT
from tests.support.playbooks import finish
from tests.support.scene import INSTANCE

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

SMALL_DISK = "mkdir /opt/dflash && mount -t tmpfs -o size=32m,mode=755 tmpfs /opt/dflash"
FILL = "cat /dev/zero > /opt/dflash/filler || true"
STOPPED = f"grep '\"stopped_at\": [0-9]' {INSTANCE}/state.json"
SQUAT = f"systemd-run --unit squatter python3 -m http.server --directory /usr/share {PORT}"


def test_a_full_disk_is_refused_in_staging(scene):
    scene.begin().host.sh(f"{SMALL_DISK}; {FILL}")
    scene.controller.deploy().failed("Make room")
    scene.ends_with("sglang")
    assert scene.answers() == ["sglang"]
    scene.host.sh("rm /opt/dflash/filler")
    scene.deploys_again()


@pytest.mark.parametrize(
    ("point", "condition", "engine"),
    [("nvidia-smi", STOPPED, "sglang"), ("vllm-chat", "true", "vllm")],
    ids=["stopped", "probing"],
)
def test_a_disk_that_fills_during_the_cutover(scene, point, condition, engine):
    scene.begin().host.sh(SMALL_DISK)
    hold = scene.hold(point, condition)
    playbook = scene.controller.start("deploy.yml")
    hold.await_reached(playbook)
    scene.host.sh(FILL)
    hold.release()
    run = finish(playbook)
    run.succeeded() if engine == "vllm" else run.failed("No space left on device", "is back and answers")
    scene.ends_with(engine)
    scene.host.sh("rm /opt/dflash/filler")
    scene.deploys_again()


def test_a_transfer_that_is_corrupted_every_time(scene):
    scene.begin().damage_transfers(2)
    scene.controller.deploy().failed("arrived 2 times with the wrong SHA-256")
    scene.ends_with("sglang")
    assert scene.answers() == ["sglang"]
    scene.deploys_again()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("exit-at-start", "It exited before it was healthy"),
        ("hang-at-start", "It was not healthy after 8 s"),
        ("die-on-first-request", "was refused"),
        ("accept-nothing", "its acceptance length is 1.00"),
    ],
)
def test_a_vllm_that_fails(scene, fault, cause):
    run = scene.begin().controller.deploy(dflash_vllm_env={"STANDIN_FAULT": fault}, dflash_start_timeout=8)
    run.failed(cause, "is back and answers")
    scene.ends_with("sglang")
    assert "failed-" in scene.host.sh(f"ls {INSTANCE}/logs")
    scene.deploys_again()


@pytest.mark.parametrize("by_hand", [False, True], ids=["unit", "by hand"])
@pytest.mark.parametrize("fault", ["ignore-sigterm", "leave-child"])
def test_an_sglang_that_will_not_go(scene, fault, by_hand):
    scene.begin(fault, by_hand).controller.deploy(dflash_drain_timeout=2).succeeded()
    scene.ends_with("vllm")
    assert scene.deploys_again().changed == 0


def test_a_port_that_is_taken_beforehand(scene):
    scene.begin()
    scene.controller.deploy(dflash_port=22).failed("Port 22 is taken by something other")
    scene.ends_with("sglang")
    assert scene.answers() == ["sglang"]
    scene.deploys_again()


def test_a_port_that_is_taken_during_the_outage(scene):
    hold = scene.begin().hold("nvidia-smi", STOPPED)
    playbook = scene.controller.start("deploy.yml", dflash_confirm_timeout=2)
    hold.await_reached(playbook)
    scene.host.sh(f"{SQUAT}; until ss -Hltn 'sport = {PORT}' | grep -q .; do sleep 0.1; done")
    hold.release()
    finish(playbook).failed("NO SERVER ANSWERS", "The guard keeps trying", "Address already in use")
    scene.host.sh("systemctl stop squatter")
    scene.ends_with("sglang")
    scene.deploys_again()


@pytest.mark.parametrize("point", ["rsync", "vllm-load"])
def test_two_deploys_at_once(scene, point):
    hold = scene.begin().hold(point)
    first = scene.controller.start("deploy.yml")
    hold.await_reached(first)
    scene.controller.deploy().failed("The lock is held by a deploy by root@", "since 20")
    hold.release()
    finish(first).succeeded()
    scene.ends_with("vllm")
    assert scene.deploys_again().changed == 0


def test_a_rollback_cancels_a_deploy_that_is_loading(scene):
    hold = scene.begin().hold("vllm-load")
    deploy = scene.controller.start("deploy.yml")
    hold.await_reached(deploy)
    assert scene.controller.rollback().succeeded().row("h1")["result"] == "cancelled"
    finish(deploy).failed("It was cancelled")
    scene.ends_with("sglang")
    scene.deploys_again()
    scene.controller.run("playbooks/releases.yml").succeeded().says("current vLLM+DFlash", "earlier SGLang", "FAILED")
