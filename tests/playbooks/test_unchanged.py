"""A deploy ends at its first step if nothing has changed, and only then."""

import json
import shutil
import signal

import pytest

from tests.support.holds import Hold
from tests.support.models import write_drafter
from tests.support.playbooks import finish


def is_short(run):
    return "Rsync the drafter's weights" not in run.succeeded().output


def report_of(controller):
    path = max(controller.folder.glob("controller-state/**/*-deploy-*.json"), key=lambda each: each.stat().st_mtime)
    return json.loads(path.read_text())["hosts"]


def test_it_tells_what_the_whole_way_would(controller, host):
    host.start_sglang("--api-key", "sk-sesame")
    controller.deploy().succeeded()

    short, short_report = controller.deploy("-vvv"), report_of(controller)
    assert not (host.instance.folder / "claim.json").exists()
    assert not host.instance.deploy_is_unfinished()
    (host.instance.folder / "last-staging.json").write_text("{")
    whole, whole_report = controller.deploy(), report_of(controller)

    assert (is_short(short), is_short(whole), short.changed, whole.changed) == (True, False, 0, 0)
    assert (short.row("gpu1"), "sesame" in short.output) == (whole.row("gpu1"), False)
    for report in (short_report, whole_report):
        del report["gpu1"]["steps"]
    assert short_report == whole_report


def rewrite(path):
    path.write_bytes(path.read_bytes())


def freeze(host):
    host.server().signal(signal.SIGSTOP)


CHANGES = {
    "a setting": lambda controller, host, drafter: controller.group.update(dflash_min_acceptance=2.5),
    "a secret": lambda controller, host, drafter: controller.group.update(dflash_api_key="new"),
    "the drafter": lambda controller, host, drafter: write_drafter(drafter, mlp=128),
    "a config beside it": lambda controller, host, drafter: drafter.with_name("config.json").write_text("{}"),
    "the rendered config": lambda controller, host, drafter: (host.drafter_folder() / "config.json").chmod(0o600),
    "the stored weights": lambda controller, host, drafter: shutil.rmtree(host.root / "blobs"),
    "the target": lambda controller, host, drafter: rewrite(host.target / "config.json"),
    "the agent": lambda controller, host, drafter: (host.root / "agent.pyz").unlink(),
    "supervisord": lambda controller, host, drafter: next(host.root.glob("tools/**/http.py")).unlink(),
    "the server": lambda controller, host, drafter: freeze(host),
}


@pytest.mark.slow
def test_any_change_takes_it_the_whole_way(controller, host, drafter):
    host.start_sglang()
    controller.deploy(dflash_drain_timeout=1).succeeded()
    controller.group["dflash_drain_timeout"] = 1
    for name, change in CHANGES.items():
        assert is_short(controller.deploy()), name
        change(controller, host, drafter)
        assert not is_short(controller.deploy()), name


@pytest.mark.slow
def test_an_unchanged_host_does_not_hold_back_a_new_one(controller, add_host):
    first, second = add_host("gpu1"), add_host("gpu2")
    for host in (first, second):
        host.start_sglang()
    controller.deploy("--limit", "gpu1").succeeded()
    run = controller.deploy().succeeded()
    assert [run.row(name)["result"] for name in ("gpu1", "gpu2")] == ["unchanged", "deployed"]


@pytest.mark.slow
def test_a_drafter_that_is_replaced_during_the_staging_is_not_taken_for_the_old(controller, host, drafter):
    host.start_sglang()
    controller.group["dflash_drafter_remote_src"] = True
    hold = Hold(host.gpu_folder, "vllm-import")
    playbook = controller.start("deploy.yml")
    hold.await_reached(playbook)
    write_drafter(drafter, seed=2)
    hold.release()
    finish(playbook).succeeded()
    assert not is_short(controller.deploy())
