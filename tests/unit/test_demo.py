"""The demo's caching, clean-up and error messages. No engine runs here, and nothing is trained."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import Process, kill_tree
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from dflash_deploy._demo import assets
from dflash_deploy._demo.cleanup import leaving_nothing_running
from dflash_deploy._demo.main import demo_settings
from dflash_deploy._demo.narration import Narrator
from dflash_deploy._demo.plain_server import start_plain_server
from dflash_deploy._demo.playbooks import run_playbook, write_inventory

# It stands for a demo that has started a detached server, and prints that server's id.
DEMO_WITH_A_SERVER = """
import subprocess, sys, time
from pathlib import Path
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from dflash_deploy._demo.cleanup import leaving_nothing_running

cache = Path(sys.argv[1])
with leaving_nothing_running(cache, Instance(Layout(cache / "root"), "default")):
    print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid, flush=True)
    time.sleep(600)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return assets.cache_folder()


@pytest.fixture
def instance(cache):
    return Instance(Layout(cache / "root"), "default")


@pytest.fixture
def target(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"hidden_size": 576, "rms_norm_eps": 1e-5, "rope_theta": 1e5}))
    return tmp_path


@pytest.fixture
def program(tmp_path):
    def write(script):
        path = tmp_path / "program"
        path.write_text(f"#!/bin/sh\nfor last; do :; done\n{script}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def start_demo():
    demos, servers = [], []

    def heed_signals():
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)

    def start(cache):
        command = [sys.executable, "-c", DEMO_WITH_A_SERVER, cache]
        demos.append(subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=heed_signals))
        servers.append(Process.find(int(demos[-1].stdout.readline())))
        return demos[-1], servers[-1]

    yield start
    kill_tree(servers)
    for demo in demos:
        demo.kill()
        demo.communicate()


@pytest.mark.parametrize("configured", ["", "relative"])
def test_the_cache_falls_back_to_the_home_folder(configured, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", configured)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert assets.cache_folder() == tmp_path / ".cache/dflash-deploy/demo"


def test_the_drafter_is_trained_once_however_many_ask(program, target):
    python, progress = program('echo step; sleep 0.2; echo weights > "$last"'), []
    with ThreadPoolExecutor() as pool:
        (weights,) = set(pool.map(lambda _: assets.trained_drafter(python, target, progress.append), range(3)))
    assert progress == ["step"]
    assert weights.read_text() == "weights\n"
    assert {path.name for path in weights.parent.iterdir()} == {weights.name, ".lock"}


def test_other_prompts_need_another_drafter(program, target, monkeypatch):
    python = program('echo weights > "$last"')
    first = assets.trained_drafter(python, target)
    monkeypatch.setattr(assets, "PROMPTS", ["Something else."])
    assert assets.trained_drafter(python, target) != first


def test_a_failed_training_names_its_cause_and_is_not_cached(program, target):
    with pytest.raises(DeployError, match="status 3:\nMemoryError"):
        assets.trained_drafter(program('echo half > "$last"; echo MemoryError >&2; exit 3'), target)
    assert assets.trained_drafter(program('echo whole > "$last"'), target).read_text() == "whole\n"


def test_a_target_that_cannot_be_fetched_gives_one_message(tmp_path):
    code = "from dflash_deploy._demo.assets import target_model; target_model()"
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    errors = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stderr
    assert f"DeployError: {assets.TARGET} could not be fetched" in errors


def test_a_plain_server_that_exits_shows_its_log(program, tmp_path):
    with pytest.raises(DeployError, match=r"exited with status 1\. From .*\n  ValueError: no memory"):
        start_plain_server(program("echo 'ValueError: no memory'; exit 1"), tmp_path, tmp_path / "log")


def test_the_plain_server_gets_none_of_the_users_secrets(program, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "private")
    monkeypatch.setenv("VLLM_API_KEY", "private")
    with pytest.raises(DeployError):
        start_plain_server(program('env; echo "$@"'), tmp_path, tmp_path / "log")
    log = (tmp_path / "log").read_text()
    assert "=private" not in log
    assert "VLLM_NO_USAGE_STATS=1" in log
    assert "--host=127.0.0.1" in log


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_process_behind(number, start_demo, cache):
    demo, server = start_demo(cache)
    demo.send_signal(number)
    assert demo.wait(30) != 0
    assert not server.alive()


def test_a_failure_leaves_no_process_behind(cache, instance):
    started = []

    def fail():
        with leaving_nothing_running(cache, instance):
            started.append(subprocess.Popen(["sleep", "600"], start_new_session=True))
            raise DeployError("refused")

    with pytest.raises(DeployError, match="refused"):
        fail()
    assert started[0].wait(5) == -signal.SIGKILL


def test_the_next_run_ends_what_a_killed_one_left_and_nothing_else(start_demo, cache, instance, tmp_path):
    demo, server = start_demo(cache)
    _, bystander = start_demo(tmp_path / "another-cache")
    demo.kill()
    demo.wait()
    assert server.alive()
    with leaving_nothing_running(cache, instance):
        assert not server.alive()
    assert bystander.alive()


def test_a_second_demo_is_refused_and_spares_the_first(start_demo, cache, instance):
    _, server = start_demo(cache)
    with pytest.raises(DeployError, match="Another demo is running"), leaving_nothing_running(cache, instance):
        pass
    assert server.alive()


def test_a_damaged_record_does_not_block_the_demo(cache, instance):
    record = instance.release_file("cut-short")
    record.parent.mkdir(parents=True)
    record.write_text("{")
    with leaving_nothing_running(cache, instance):
        pass


def test_a_playbook_reports_its_tasks_and_returns_its_summary(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    inventory, started, done = tmp_path / "inventory.yml", [], []
    write_inventory(inventory, demo_settings(cache / "root", tmp_path / "drafter.safetensors", port=1))
    handler = signal.getsignal(signal.SIGINT)
    rows = run_playbook("rollback", inventory, started.append, done.append)
    assert rows["localhost"]["result"] == "unchanged"
    assert set() < set(done) < set(started)
    assert "PLAY RECAP" in (tmp_path / "rollback.log").read_text()
    assert signal.getsignal(signal.SIGINT) == handler


def test_a_failed_playbook_names_its_cause_and_its_log(cache, tmp_path):
    inventory = tmp_path / "inventory.yml"
    settings = demo_settings(cache / "root", tmp_path / "drafter.safetensors", port=1)
    write_inventory(inventory, {**settings, "dflash_device": "abacus"})
    with pytest.raises(DeployError, match=r"(?s)deploy\.yml failed\..*abacus.*deploy\.log"):
        run_playbook("deploy", inventory, print, print)


def test_piped_output_is_plain_and_unaltered(capsys, monkeypatch):
    for forcing in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(forcing, raising=False)
    narrator, long_line = Narrator(), "word " * 60 + "end"
    with narrator.step("Title") as report:
        report("Dear [name] :smile:")
        narrator.hint("only for a terminal")
        narrator.verbatim(long_line)
    assert capsys.readouterr().out.splitlines()[:-1] == ["", "Title", "  Dear [name] :smile:", f"  {long_line}"]
