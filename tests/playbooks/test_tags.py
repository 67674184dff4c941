"""Whatever the tags are called, only a run that is bound for a cutover takes the lease."""

import json

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.arguments import Run
from ansible_collections.dflash.deploy.plugins.module_utils._records.claim import claim
from tests.support.hub import serving_hub
from tests.support.playbooks import own_playbook, roles

DEPLOY = {"import_playbook": "dflash.deploy.deploy"}
STAGING = ("survey", "weights", "vllm", "drafter", "vllm/release")
WEB = {"hosts": "all", "gather_facts": False, "tasks": [{"debug": {"msg": "The web is up."}, "tags": "web"}]}
slow = pytest.mark.slow


def play(*tasks, **keywords):
    return {"hosts": "all", "gather_facts": False, "tasks": [*roles("dflash", tags="always"), *tasks], **keywords}


def included(name, tags):
    role, _, entry = name.partition("/")
    options = {"name": f"dflash.deploy.{role}", "tasks_from": entry or "main", "apply": {"tags": tags}}
    return {"include_role": options, "tags": tags}


TWO_PLAYS = [play(*roles(*STAGING, tags="stage")), play(*roles("cutover", tags="go"))]
INCLUDES = [play(*(included(name, "stage") for name in STAGING), included("cutover", "go"))]


@pytest.mark.parametrize(
    ("plays", "flags", "is_bound"),
    [
        ([{**DEPLOY, "tags": "llm"}], "--tags llm", True),
        pytest.param([DEPLOY], "--skip-tags untagged", False, marks=slow),
        pytest.param([DEPLOY], "--tags stage", False, marks=slow),
        pytest.param([DEPLOY], "--tags weights", False, marks=slow),
        pytest.param([DEPLOY], "--tags all,stage", True, marks=slow),
        pytest.param([DEPLOY], "--tags stage,untagged", True, marks=slow),
        pytest.param([{**DEPLOY, "tags": "stage"}], "--tags stage", True, marks=slow),
        pytest.param([{**DEPLOY, "tags": "weights"}], "--tags weights", True, marks=slow),
        pytest.param([{**DEPLOY, "tags": "llm"}], "--tags stage", False, marks=slow),
        pytest.param([play(*roles(*STAGING, "cutover"), tags="stage")], "--tags stage", True, marks=slow),
        pytest.param([play(*roles(*STAGING))], "", False, marks=slow),
        pytest.param(TWO_PLAYS, "--tags stage,go", True, marks=slow),
        pytest.param(TWO_PLAYS, "--skip-tags go", False, marks=slow),
        pytest.param(INCLUDES, "--tags stage,go", True, marks=slow),
        pytest.param(INCLUDES, "--tags stage", False, marks=slow),
    ],
)
def test_a_run_that_fails_in_staging(controller, host, plays, flags, is_bound):
    controller.run(own_playbook(controller, *plays), *flags.split(), dflash_drafter="/gone").failed(
        "/gone does not exist"
    )
    assert (host.instance.folder / "claim.json").exists() is is_bound
    (report,) = controller.folder.glob("controller-state/dflash-deploy/reports/*.json")
    assert "/gone does not exist" in json.loads(report.read_text())["hosts"]["gpu1"]["msg"]


@slow
def test_someone_elses_tag_skips_the_deploy_and_needs_none_of_its_settings(controller, host):
    run = controller.run(own_playbook(controller, DEPLOY, WEB), "--tags", "web", dflash_drafter=None)
    assert (run.succeeded().says("The web is up.").row("gpu1")["result"], host.root.exists()) == ("skipped", False)


@slow
@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--tags stagee", "The tags select no step"),
        ("--skip-tags weights", "The tags leave out finding the old server, copying the weights"),
        ("--skip-tags stage", "planning the launch, which the later steps need"),
    ],
)
def test_tags_that_cannot_work_are_refused(controller, host, flags, phrase):
    assert (controller.deploy(*flags.split()).failed(phrase).errors, host.root.exists()) == (1, False)


@slow
def test_the_summary_of_a_play_whose_cutover_does_not_come(controller, host):
    old = host.start_sglang()
    staging, summary = roles(*STAGING), roles("summary")
    for cutover in ([], roles("cutover", when=False)):
        run = controller.run(own_playbook(controller, play(*staging, *cutover, *summary)))
        assert run.succeeded().row("gpu1")["result"] == "staged"
    rescued = {"block": [{"fail": {}}, *roles("cutover")], "rescue": [{"meta": "noop"}]}
    run = controller.run(own_playbook(controller, play(*staging, rescued, *summary)))
    assert (run.failed("It was not switched").row("gpu1")["result"], host.server()) == ("FAILED", old)


@pytest.mark.slow
def test_a_check_of_the_weights_fails_without_them(controller, host):
    run = controller.deploy("--check", "--tags", "weights", dflash_drafter="/gone").failed("/gone does not exist")
    assert (run.row("gpu1")["result"], run.errors) == ("FAILED", 1)


@slow
@pytest.mark.parametrize("tag", ["weights", "stage"])
def test_a_check_does_not_say_that_it_has_staged(controller, host, tag):
    host.start_sglang()
    run = controller.deploy("--check", "--tags", tag).succeeded()
    assert (run.row("gpu1")["result"], host.root.exists()) == ("would stage", False)


@slow
def test_a_check_that_waits_for_a_download_still_fails_for_all_else(controller, host):
    host.start_sglang()
    with serving_hub("hf_token") as hub:
        hub.publish("org/target", host.target)
        homes = {"HF_HOME": str(controller.folder / "hf"), "HF_HUB_OFFLINE": "0"}
        controller.env.update(homes, HF_ENDPOINT=hub.endpoint, HF_TOKEN=hub.token)
        controller.group["dflash_target"] = "org/target"
        assert controller.deploy("--check").succeeded().row("gpu1")["result"] == "not planned"
        run = controller.deploy("--check", dflash_drafter="/gone", dflash_vllm_command="/no/vllm")
        assert run.failed("2 problems", "/gone does not exist", "/no/vllm, is not").row("gpu1")["result"] == "FAILED"
        controller.deploy("--check", "--tags", "weights", dflash_target="org/tagret").failed("Correct dflash_target")
        assert hub.storage_requests == []


@slow
def test_a_check_is_refused_while_another_deploy_has_the_lease(controller, host):
    claim(host.instance, Run("ci@runner", "runner", [20, 2], living=[]), lease=600)
    controller.deploy("--check").failed("The lock is held by a deploy by ci@runner")


@slow
def test_a_check_fails_if_calibration_would_have_no_python(controller, host):
    host.start_sglang()
    (controller.folder / "vllm").write_text(f'#!/bin/sh\nexec {controller.group["dflash_vllm_command"]} "$@"\n')
    (controller.folder / "vllm").chmod(0o755)
    run = controller.deploy("--check", dflash_calibrate=True, dflash_vllm_command=controller.folder / "vllm")
    run.failed("dflash_calibrate needs vLLM's own Python")
