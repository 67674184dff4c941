"""Every way of losing the controller or the host, at every step. A client polls throughout."""

from dataclasses import dataclass

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.playbooks import finish
from tests.support.scene import INSTANCE, ContainerScene, interrupt, kill

pytestmark = pytest.mark.hosts


@dataclass(frozen=True)
class Step:
    playbook: str
    point: str
    condition: str = "true"
    # What has been done by then. It decides which server must serve in the end.
    reached: str = "cutover"


STEPS = {
    "copying": Step("deploy.yml", "rsync", reached="staging"),
    "recording": Step("deploy.yml", "nvidia-smi", "ls /opt/dflash/drafters/*/config.json", "staging"),
    "armed": Step("deploy.yml", "nvidia-smi", f"test -e {INSTANCE}/guard.ready"),
    "stopping": Step("deploy.yml", "sglang-exit"),
    "stopped": Step("deploy.yml", "nvidia-smi", f"grep '\"stopped_at\": [0-9]' {INSTANCE}/state.json"),
    "loading": Step("deploy.yml", "vllm-load", reached="start"),
    "probing": Step("deploy.yml", "vllm-chat", reached="start"),
    "committed": Step("deploy.yml", "guard-release", reached="commit"),
    "rollback-stopping": Step("rollback.yml", "vllm-exit"),
    "rollback-verifying": Step("rollback.yml", "sglang-chat", reached="start"),
}


def controller_killed(scene, playbook, hold):
    kill(playbook)
    hold.release()


def ctrl_c(scene, playbook, hold):
    interrupt(playbook)
    hold.release()


def link_cut(scene, playbook, hold):
    scene.lab.cut("h1")
    hold.release()
    scene.await_calm()
    said = ""
    while "contact is lost" not in said and (line := playbook.stdout.readline()):
        said += line
    scene.lab.mend("h1")
    return said + playbook.stdout.read()


def worker_killed(scene, playbook, hold):
    """The controller goes, and so does its process on the host. Only the guard is left."""
    kill(playbook)
    scene.host.sh("kill -KILL $(pgrep -xf /usr/bin/python3)", check=False)
    hold.release()


def power_cut(scene, playbook, hold):
    kill(playbook)
    scene.lab.reboot("h1")


# The steps after which the host still switches, despite the fault.
SWITCHES_AFTER = {
    controller_killed: ("cutover", "start", "commit"),
    ctrl_c: ("cutover", "start", "commit"),
    link_cut: ("cutover", "start", "commit"),
    worker_killed: ("start", "commit"),
    power_cut: ("commit",),
}
QUICK = {("loading", power_cut), ("probing", worker_killed)}
CASES = [
    pytest.param(
        STEPS[name], fault, id=f"{name}-{fault.__name__}", marks=() if (name, fault) in QUICK else pytest.mark.slow
    )
    for name in STEPS
    for fault in SWITCHES_AFTER
]


@pytest.mark.parametrize(("step", "fault"), CASES)
def test_one_server_is_left(scene, step, fault):
    strike(scene, step, fault)


@pytest.fixture(params=["docker", "podman"])
def container_scene(request, container_host, image_controller, tmp_path):
    host = container_host(request.param)
    return ContainerScene(host, image_controller(host), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [controller_killed, worker_killed, power_cut])
@pytest.mark.parametrize("name", [name for name in STEPS if name != "copying"])
def test_one_container_is_left(container_scene, name, fault):
    strike(container_scene, STEPS[name], fault)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [worker_killed, power_cut])
def test_a_trial_leaves_no_container(container_scene, fault):
    hold = container_scene.begin().hold("vllm-chat", 'test -n "$DFLASH_TRIAL"')
    playbook = container_scene.controller.start("deploy.yml", dflash_use_spare_gpus=True, dflash_confirm_timeout=2)
    hold.await_reached(playbook)
    fault(container_scene, playbook, hold)
    container_scene.ends_with("sglang")


def strike(scene, step, fault):
    scene.begin()
    old, new = ("sglang", "vllm") if step.playbook == "deploy.yml" else ("vllm", "sglang")
    if old == "vllm":
        scene.controller.deploy().succeeded()
    hold = scene.hold(step.point, step.condition)
    playbook = scene.controller.start(step.playbook, dflash_confirm_timeout=60 if fault is link_cut else 2)
    hold.await_reached(playbook)
    assert step.reached != "start" or wait_until(lambda: scene.instance.state().pending.new_server, 30)

    output = fault(scene, playbook, hold)

    switches = step.reached in SWITCHES_AFTER[fault]
    scene.ends_with(new if switches else old)
    if fault is link_cut:
        assert (playbook.wait() == 0, "While contact was lost" in output) == (switches, switches), output
    elif step.reached == "staging" and fault is not power_cut:
        assert scene.answers() == ["sglang"]
    elif fault in (worker_killed, power_cut) and step.reached in ("cutover", "start"):
        assert scene.instance.history.entries()[-1]["by"] == "the guard"
    scene.deploys_again()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [controller_killed, worker_killed, power_cut])
@pytest.mark.parametrize("way", ["in an outage on SGLang", "in an outage on our release", "beside SGLang"])
def test_a_tune_ends_on_the_release_that_it_found(scene, tmp_path, way, fault):
    scene.begin()
    if "our" in way:
        scene.controller.deploy().succeeded()
    found, pid, is_beside = scene.instance.state().current, scene.host.pid(), "beside" in way
    (tmp_path / "prompts.txt").write_text("Patient 4711")
    hold = scene.hold("vllm-chat", 'test -n "$DFLASH_TRIAL"')
    settings = {"bench_prompts": tmp_path / "prompts.txt", "use_spare_gpus": is_beside, "tune_outage": 300}
    settings |= {"confirm_timeout": 2, "tune_tokens": "0,3"}
    scene.controller.env["ANSIBLE_PIPELINING"] = "false"
    playbook = scene.controller.start("playbooks/tune.yml", **{f"dflash_{k}": v for k, v in settings.items()})
    hold.await_reached(playbook)

    fault(scene, playbook, hold)

    scene.ends_with("vllm" if found else "sglang")
    assert len(scene.instance.releases()) == (2 if found else 1)
    assert found in (None, scene.instance.state().current)
    assert fault is power_cut or (scene.host.pid() == pid) == is_beside
    assert scene.host.sh("find /home /root /tmp -name 'AnsiballZ_*'; grep -rl Patient /opt /var/log", check=False) == ""
    scene.deploys_again()


@pytest.mark.slow
def test_a_controller_that_outlives_a_power_cut_reports_it(scene):
    hold = scene.begin().hold("vllm-chat")
    playbook = scene.controller.start("deploy.yml")
    hold.await_reached(playbook)
    scene.lab.reboot("h1")
    finish(playbook).failed("The host rebooted before it was verified", "is back and answers")
    scene.ends_with("sglang")
    scene.deploys_again()


@pytest.mark.slow
def test_a_hand_started_server_comes_back_after_a_power_cut_in_a_cutover(scene):
    hold = scene.begin(by_hand=True).hold("vllm-chat")
    playbook = scene.controller.start("deploy.yml")
    hold.await_reached(playbook)
    power_cut(scene, playbook, hold)
    scene.await_calm()
    scene.host.sh("while pgrep -f 'agent.pyz[ ]guard'; do sleep 0.1; done; systemctl daemon-reload")
    scene.ends_with("sglang")
    assert scene.host.user() == "deploy"
    scene.deploys_again().says("by the guard: FAILED; serving: SGLang (by hand)")
