"""What operators and disks do to a host that has been deployed to, one case at a time, on a simulated host."""

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._agent import watch
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._cutover import cutover
from ansible_collections.dflash.deploy.plugins.module_utils._host import systemd
from ansible_collections.dflash.deploy.plugins.module_utils._operations.survey import survey
from tests.support.runs import Runs
from tests.support.simulated_host import GUARD, SGLANG, VLLM, Crash
from tests.support.steps import caller


@pytest.fixture
def runs(tmp_path):
    """SGLang's unit has given way to two releases of ours."""
    with pytest.MonkeyPatch.context() as patch:
        runs = Runs(tmp_path, patch)
        for name in ("first", "second"):
            assert runs.deploy(name).result == "deployed"
        runs.host.stops = 0
        yield runs


@pytest.fixture
def host(runs):
    return runs.host


def after_a_reboot(host):
    host.reboot()
    return host.serving


def turn_read_only_while_loading(host, monkeypatch, folders):
    def measure(*_):
        host.unwritable = [host.folder / name for name in folders.split()]

    monkeypatch.setattr(cutover, "measure", measure)


@pytest.mark.parametrize("by_nohup", [False, True])
@pytest.mark.parametrize("then", ["rollback", "deploy and rollback", "refused deploy", "remove"])
def test_a_unit_that_we_disabled_is_enabled_again_whoever_started_the_server(runs, host, then, by_nohup):
    host.stop_by_hand()
    host.start_by_hand("--enable-metrics") if by_nohup else host.systemctl("start", SGLANG)
    if "deploy" in then:
        assert runs.deploy("exits" if "refused" in then else "third").failed == ("refused" in then)
        assert host.enabled() == {SGLANG if "refused" in then else VLLM}

    assert not (runs.remove() if then == "remove" else runs.roll_back()).failed

    assert (host.enabled(), after_a_reboot(host)) == ({SGLANG}, "sglang")


def test_status_notices_a_server_that_is_no_longer_enabled_and_a_rollback_mends_that(runs, host):
    runs.roll_back(runs.id_of("sglang"))
    assert runs.problem() is None
    host.systemctl("disable", SGLANG)
    assert "SGLang (sglang.service) was enabled, and would not start at boot" in runs.problem()
    assert (runs.roll_back(check_mode=True).changed, host.enabled()) == (True, set())
    assert (runs.roll_back().changed, runs.roll_back().changed, runs.problem()) == (True, False, None)


def test_a_unit_that_the_operator_had_disabled_stays_so(runs, host):
    runs.roll_back(runs.id_of("sglang"))
    host.systemctl("disable", SGLANG)
    runs.deploy("third")
    assert (runs.roll_back().failed, host.serving, host.enabled()) == (False, "sglang", set())


@pytest.mark.parametrize("check_mode", [False, True])
@pytest.mark.parametrize("to", ["first", "sglang"])
@pytest.mark.parametrize("gone", ["model", "model/tokenizer.json", "model/model.safetensors", "python"])
def test_nothing_is_stopped_for_a_server_that_lacks_a_file(runs, host, gone, to, check_mode):
    (host.folder / gone).rename(host.folder / "elsewhere")
    report = runs.roll_back(runs.id_of(to), check_mode=check_mode)
    assert f"{host.folder / gone} is gone" in report.msg
    assert (report.failed, host.stops) == (True, 0)


def test_weights_may_be_replaced_by_others_if_those_are_whole(runs, host):
    (host.model / "model.safetensors").rename(host.model / "model-1.safetensors")
    index = {"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}
    (host.model / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "model-2.safetensors is gone" in runs.roll_back(check_mode=True).msg
    (host.model / "model-2.safetensors").touch()
    assert runs.roll_back(check_mode=True).result == "would switch"


def test_the_files_that_count_are_those_that_the_unit_names_now(runs, host):
    moved = host.model.rename(host.folder / "moved")
    host.write_unit("--chat-template", "/nowhere/chat.jinja", model=moved)
    assert "/nowhere/chat.jinja is gone" in runs.roll_back(runs.id_of("sglang")).msg
    host.write_unit("--port", "31000", model=moved)
    assert "has been given the port 31000" in runs.roll_back(runs.id_of("sglang")).msg
    host.write_unit(model=moved)
    assert f"Or go to SGLang (sglang.service), with dflash_rollback_to={runs.id_of('sglang')}" in runs.roll_back().msg
    assert host.stops == 0
    assert (runs.roll_back(runs.id_of("sglang")).failed, host.serving) == (False, "sglang")


def test_a_deploy_stops_no_server_that_could_not_come_back(runs, host):
    runs.model = host.model.rename(host.folder / "moved")
    assert ("would have no way back" in runs.deploy("exits").msg, host.stops) == (True, 0)
    host.stop_by_hand()
    assert runs.deploy("third").result == "deployed"


def test_a_failed_deploy_goes_on_to_a_server_that_works(runs, host):
    host.broken |= {"first", "second", "third"}
    report = runs.deploy("third")
    assert (report.failed, report.serving) == (True, "SGLang (sglang.service)")
    assert "SGLang (sglang.service) answers, in place of vLLM+DFlash" in report.msg
    assert (runs.roll_back().failed, host.enabled(), after_a_reboot(host)) == (False, {SGLANG}, "sglang")


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("after_a_refused_deploy", [False, True])
def test_a_rollback_goes_on_to_a_server_that_works(runs, host, is_down, after_a_refused_deploy):
    host.broken |= {"first", "second"}
    runs.instance.mark_deploy(finished=not after_a_refused_deploy)
    if is_down:
        host.reboot()
    report = runs.roll_back()
    stays = after_a_refused_deploy and not is_down
    assert (report.result, host.serving) == (("unchanged", "second") if stays else ("rolled back", "sglang"))


@pytest.mark.parametrize("who", ["rollback", "guard"])
def test_a_server_that_the_operator_starts_meanwhile_ends_the_retries(runs, host, who):
    host.broken |= {"first", "second", "third"}
    host.write_unit(model="/nowhere")
    assert "NO SERVER ANSWERS" in runs.deploy("third").msg
    host.write_unit()
    host.systemctl("start", SGLANG)
    theirs = host.server

    assert runs.guard() if who == "guard" else runs.roll_back().result == "rolled back"

    assert (host.server, host.active, host.enabled(), runs.problem()) == (theirs, {SGLANG}, {SGLANG}, None)


@pytest.mark.parametrize("folders", ["etc", "opt", "etc opt"])
@pytest.mark.parametrize("old", ["second", "sglang"])
def test_the_old_server_comes_back_on_disks_that_have_turned_read_only(runs, host, monkeypatch, old, folders):
    runs.roll_back(runs.id_of(old))
    with monkeypatch.context() as patch:
        turn_read_only_while_loading(host, patch, folders)
        report = runs.deploy("drafts-badly")
    assert (host.serving, "could not be recorded" in report.msg, GUARD in host.enabled()) == (old, True, True)
    restored = host.server
    assert (runs.guard(), host.server, runs.problem(), after_a_reboot(host)) == (True, restored, None, old)


@pytest.mark.parametrize("folders", ["etc", "opt", "etc opt"])
@pytest.mark.parametrize("to", ["first", "sglang"])
def test_a_disk_that_cannot_be_written_does_not_block_a_rollback(runs, host, to, folders):
    report = runs.roll_back(runs.id_of(to), fault=(folders, 0))
    assert (host.serving, report.failed, "could not be recorded" in report.msg) == (to, True, True)
    restored = host.server
    assert (runs.roll_back().failed, host.server, runs.problem(), after_a_reboot(host)) == (False, restored, None, to)


@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.parametrize("to", ["first", "second", "sglang"])
def test_a_host_with_no_server_keeps_its_way_back(runs, host, to, as_released):
    wanted = runs.id_of(to)
    assert (runs.roll_back("nothing").result, host.server, host.enabled()) == ("rolled back", None, set())
    if as_released:
        runs.instance.save_state(replace(runs.instance.state(), earlier=[]))
    assert survey(runs.instance, runs.settings).predecessor.options["seed"] == "second"
    assert f"dflash_rollback_to={runs.id_of('second')}" in runs.roll_back().msg
    assert (runs.roll_back(wanted).result, host.serving, after_a_reboot(host)) == ("rolled back", to, to)


@pytest.mark.parametrize("name", ["second", "sglang"])
def test_a_rollback_to_the_current_release_starts_it(runs, host, name):
    runs.roll_back(runs.id_of(name))
    host.stop_by_hand()
    assert (runs.roll_back(runs.id_of(name)).result, host.serving) == ("rolled back", name)


@pytest.mark.parametrize("check_mode", [False, True])
def test_a_rollback_that_stays_on_the_original_fails_if_that_is_down(runs, host, check_mode):
    runs.roll_back(runs.id_of("sglang"))
    host.stop_by_hand()
    report = runs.roll_back(check_mode=check_mode)
    assert (report.failed, report.changed) == (True, False)
    assert f"Start it with dflash_rollback_to={runs.id_of('sglang')}" in report.msg


@pytest.mark.parametrize("is_in_the_inventory", [False, True])
def test_our_releases_keep_a_rotated_key_and_the_original_is_said_not_to(runs, host, is_in_the_inventory):
    host.write_unit("--api-key", "revoked")
    for runs.key, name in (("revoked", "third"), ("fresh", "third"), ("fresh", "fourth")):
        runs.deploy(name)
    runs.key = "fresh" if is_in_the_inventory else None
    runs.roll_back()
    assert "differs only in its API key" in runs.roll_back().note
    assert (host.serving, host.server.key, runs.problem()) == ("third", "fresh", None)

    for check_mode in (True, False):
        (warning,) = runs.roll_back(check_mode=check_mode).measured.cautions
        assert warning.startswith("The API key changes: SGLang (sglang.service) takes its own")
    assert ("takes another API key than the inventory's" in str(runs.problem())) == is_in_the_inventory


def test_an_earlier_release_takes_the_inventorys_key_except_when_a_halted_rollout_is_undone(runs, host):
    runs.key, first = "fresh", runs.id_of("first")
    assert "takes requests with no API key" in runs.problem()
    second = runs.id_of("second")
    runs.deploy("second")
    assert (runs.roll_back(second, is_undo=True).failed, host.server.key) == (False, None)
    assert [runs.roll_back(first).result for _ in range(2)] == ["rolled back", "unchanged"]
    assert (host.serving, host.server.key, runs.deploy("first").changed) == ("first", "fresh", False)


def test_a_unit_that_has_been_given_the_new_key_costs_one_stop_and_no_warning(runs, host):
    runs.key = "fresh"
    runs.deploy("second")
    host.write_unit("--api-key", "fresh")
    host.stops = 0
    reports = [runs.roll_back(runs.id_of("sglang"), check_mode=check_mode) for check_mode in (True, False)]
    assert [report.as_result().get("cautions", []) for report in reports] == [[], []]
    assert (host.stops, runs.instance.current().endpoint.api_key, runs.problem()) == (1, "fresh", None)


def test_a_rollback_that_finishes_another_and_then_loses_contact_does_not_go_back_twice(runs, host, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cutover, "judge", Mock(side_effect=Crash))
        runs.roll_back()
    second = caller()

    reports = [runs.roll_back(who=replace(second, returning=again)) for again in (False, True)]

    assert ([report.result for report in reports], host.serving) == (["rolled back"] * 2, "first")


@pytest.mark.parametrize("words", [["--admin-api-key", "s3cret"], ["--admin-api-key=s3cret"]])
def test_a_key_on_an_adopted_command_line_is_masked_however_it_is_written(runs, words):
    release = runs.instance.release(runs.id_of("sglang"))
    assert "s3cret" in replace(release, launch=replace(release.launch, argv=["server", *words])).secrets()


def test_the_guard_outlives_an_unforeseen_error_and_a_full_log(runs, monkeypatch):
    outcomes = iter([Mock(side_effect=ValueError), Mock(side_effect=DeployError), Mock(return_value=True)])
    with monkeypatch.context() as patch, open("/dev/full", "wb", buffering=0) as full:
        patch.setattr(watch, "Guard", Mock())
        patch.setattr(watch, "_FIRST_RETRY", 0)
        patch.setattr(watch, "_take_over", lambda _: next(outcomes)())
        patch.setattr("sys.stdout", Mock(write=lambda text: full.write(text.encode())))
        watch.watch(runs.instance)
    assert not list(outcomes)


def test_a_server_that_was_started_again_by_hand_stays_in_the_way_back(runs, host):
    host.stop_by_hand()
    host.systemctl("start", SGLANG)
    runs.deploy("third")
    assert runs.roll_back(runs.id_of("second")).result == "rolled back"
    assert (runs.remove().result, after_a_reboot(host)) == ("removed", "sglang")


def interrupted_rollback(runs, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cutover, "measure", Mock(side_effect=Crash))
        assert runs.roll_back() is None


@pytest.mark.parametrize("wanted", ["second", "first", "sglang"])
def test_a_named_release_wins_over_a_rollback_that_was_cut_short(runs, host, monkeypatch, wanted):
    release_id = runs.id_of(wanted)
    interrupted_rollback(runs, monkeypatch)
    assert (runs.roll_back(release_id).failed, host.serving) == (False, wanted)


def test_a_deploy_waits_for_a_rollback_that_cannot_be_recorded(runs, host, monkeypatch):
    interrupted_rollback(runs, monkeypatch)
    assert "An earlier rollback must end first" in runs.deploy("third", ("opt", 0)).msg
    assert (host.serving, host.stops) == ("first", 1)


def test_the_guard_finishes_a_rollback_that_came_further_than_its_record(runs, host, monkeypatch):
    def drain(*_):
        host.unwritable = [runs.instance.layout.root]
        return 0

    monkeypatch.setattr(cutover, "drain", drain)
    assert "the guard finishes this" in runs.roll_back().msg
    assert runs.guard()
    assert (host.stops, after_a_reboot(host)) == (1, "first")


@pytest.mark.parametrize("case", ["no notes", "a file that only looks like weights", "a new folder", "a new key"])
def test_missing_weights_are_noticed_whatever_was_noted(runs, host, case):
    to = runs.id_of("first" if case == "a new key" else "sglang")
    (runs.instance.folder / "fingerprints.json").unlink()
    (host.model / "model.safetensors").unlink()
    if case == "a file that only looks like weights":
        (host.model / "training_args.bin").touch()
    if case == "a new folder":
        host.write_unit(model=host.model.rename(host.folder / "new"))
    runs.key = "a-new-key" if case == "a new key" else None
    assert ("model.safetensors is gone" in runs.roll_back(to).msg, host.stops) == (True, 0)


def test_files_that_no_start_reads_may_go(runs, host):
    (host.model / "convert.py").touch()
    (defaults := host.folder / "defaults").mkdir()
    (defaults / "generation_config.json").write_text("{}")
    runs.deploy("third")
    (host.model / "convert.py").unlink()
    host.write_unit("--generation-config", str(defaults))
    assert (runs.problem(), runs.roll_back(runs.id_of("sglang")).result) == (None, "rolled back")


def test_a_shell_script_that_a_unit_runs_must_be_there(runs, host):
    (host.units / SGLANG).write_text(f"[Service]\nExecStart=/bin/sh {host.folder}/start.sh --fast\n")
    assert "start.sh is gone" in runs.roll_back(runs.id_of("sglang"), check_mode=True).msg


@pytest.mark.parametrize("is_on_the_original", [False, True])
def test_a_unit_that_is_not_enabled_leaves_the_boot_to_the_one_that_was(runs, host, is_on_the_original):
    if is_on_the_original:
        runs.roll_back(runs.id_of("sglang"))
    host.stop_by_hand()
    (host.units / "rescue.service").write_text((host.units / SGLANG).read_text())
    host.systemctl("start", "rescue.service")
    assert (runs.roll_back().serving, host.enabled()) == ("SGLang (rescue.service)", {SGLANG})


def test_a_unit_that_was_enabled_after_it_was_replaced_is_a_rival(tmp_path, monkeypatch):
    runs = Runs(tmp_path, monkeypatch)
    runs.host.systemctl("disable", SGLANG)
    runs.deploy("first")
    runs.host.systemctl("enable", SGLANG)
    assert "would fight for the GPUs" in runs.problem()
    assert (runs.deploy("second").result, runs.host.enabled()) == ("deployed", {VLLM})


@pytest.mark.parametrize("gone", ["model", "etc/sglang.service"])
def test_status_notices_an_original_that_could_not_start_at_boot(runs, host, gone):
    runs.roll_back(runs.id_of("sglang"))
    (host.folder / gone).rename(host.folder / "elsewhere")
    assert "could not be started" in runs.problem()


def test_a_key_that_only_an_edited_unit_has_is_masked_in_its_log(runs, host, monkeypatch):
    host.write_unit("--api-key", "n3w-s3cret-key", "--seed", "exits")
    monkeypatch.setattr(systemd.SystemdUnit, "journal", lambda *_: "RuntimeError: n3w-s3cret-key is no good")
    assert "RuntimeError: ******** is no good" in runs.roll_back(runs.id_of("sglang")).msg


def test_a_fallback_does_not_take_the_old_key_of_a_server_that_was_started_by_hand(runs, host):
    runs.key = "fresh-key"
    host.stop_by_hand()
    host.write_unit("--api-key", "revoked-key")
    host.systemctl("start", SGLANG)
    host.write_unit("--api-key", "revoked-key", "--seed", "exits")
    assert "API key changes" not in runs.deploy("exits").msg
    assert (host.serving, host.server.key) == ("second", "fresh-key")


def test_a_new_key_that_cannot_be_recorded_does_not_block_a_rollback(runs, host):
    runs.key = "a-new-key"
    report = runs.roll_back(fault=("opt", 0))
    assert (host.serving, "The API key changes" in report.measured.cautions[0]) == ("first", True)


def test_a_rollback_warns_if_it_has_no_way_back_itself(runs, host):
    host.write_unit(model=host.model.rename(host.folder / "moved"))
    assert "could not come back" in runs.roll_back(runs.id_of("sglang"), check_mode=True).measured.cautions[0]


def test_removal_follows_a_unit_that_has_been_given_a_key(runs, host):
    runs.roll_back(runs.id_of("sglang"))
    host.write_unit("--api-key", "fresh-key")
    host.systemctl("restart", SGLANG)
    assert runs.remove().result == "removed"


def test_our_server_is_still_ours_when_its_unit_has_been_deleted(runs, host):
    (host.units / VLLM).unlink()
    assert (runs.roll_back().result, after_a_reboot(host)) == ("rolled back", "first")


def test_a_mistyped_id_is_refused_though_another_server_has_been_started(runs, host):
    host.stop_by_hand()
    host.systemctl("start", SGLANG)
    assert "is not an earlier release" in runs.roll_back("0123456789ab").msg


def test_a_server_that_was_given_up_does_not_bring_back_a_release_that_was_left(runs, host):
    runs.roll_back(runs.id_of("sglang"))
    host.stop_by_hand()
    runs.settings = replace(runs.settings, replace="nothing")
    assert (runs.deploy("third").result, runs.instance.earlier()) == ("deployed", [])


@pytest.mark.parametrize("action", ["stop", "restart"])
def test_a_start_that_was_never_recorded_does_not_outlast_the_next_stop(runs, host, action):
    runs.control("stop")
    assert runs.control("start", ("opt", 0)).failed
    host.stop_by_hand()
    assert (runs.control(action, check_mode=True).result, host.enabled()) == ("would stop", {VLLM})

    assert runs.control(action).result == "stopped"

    assert (after_a_reboot(host), runs.control(action).changed) == (None, False)
