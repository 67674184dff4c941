"""The command line's own logic."""

import configparser
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from dflash_deploy._hosts.board import Board
from dflash_deploy._hosts.init import inventory_text
from dflash_deploy._hosts.invocation import hosts_named
from dflash_deploy._runner import TUNING, Playbook
from tests.support.cli import Said, cli
from tests.support.playbooks import REPO


def test_hosts_as_people_write_them():
    assert hosts_named(["gpu1", "me@corp@gpu2.example.com:2222", "[::1]:22"]) == {
        "gpu1": {},
        "gpu2.example.com": {"ansible_user": "me@corp", "ansible_port": 2222},
        "::1": {"ansible_port": 22},
    }


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["deploy"], "There is no hosts.yml here"),
        (["deploy", "-i", "gone.yml"], "gone.yml does not exist"),
        (["deploy", "{{ x }}"], "is not a host"),
        (["deploy", "fleet.yml"], "Put -i or --drafter before it"),
        (["deploy", "a@gpu", "b@gpu"], "named twice"),
        (["deploy", "gpu", "-i", "fleet.yml"], "not both"),
        (["deploy", "gpu", "-e", "sk-a-key"], "An -e is not KEY=VALUE"),
        (["deploy", "gpu", "-e", "{dflash_api_key: sk-a-key, a: [}"], "neither JSON nor YAML"),
        (["deploy", "gpu", "-e", "@gone.yml"], "gone.yml, which an -e names, does not exist"),
        (["status", "-i", "notepad.ini"], "begins with a byte-order mark"),
        (["init", "gpu", "--drafter", "gone.safetensors"], "does not exist here"),
    ],
)
def test_bad_input_is_refused_before_any_playbook_runs(arguments, phrase, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ansible_runner.run", None)
    (tmp_path / "fleet.yml").touch()
    (tmp_path / "notepad.ini").write_text("[gpu_hosts]\r\ngpu\r\n", encoding="utf-8-sig")
    said = cli(*arguments)
    said.refused(phrase)
    assert "sk-a-key" not in said.err


def replayed(monkeypatch, command, events, status=2):
    """Run a subcommand over the events that Ansible would send: text outside any task, or (host, task, how, result)."""

    def run(playbook, on_event, on_idle):
        for event in events:
            if isinstance(event, str):
                on_event({"event": "verbose", "stdout": event})
                continue
            host, action, how, result = event
            data = {"host": host, "task_action": f"dflash.deploy.{action}", "res": result}
            for kind in filter(None, ("start", how)):
                on_event({"event": f"runner_on_{kind}", "event_data": data})
        return status

    monkeypatch.setattr(Playbook, "run", run)
    return cli(command, "gpu1", "gpu2")


def test_a_plan_says_why_one_host_of_several_failed(monkeypatch):
    closing = {
        "text": "the table",
        "hosts": {"gpu1": {"problem": None}, "gpu2": {"problem": "It could not be staged."}},
    }
    events = [("gpu2", "release", "failed", {"msg": "gpu2: It does not fit."}), ("gpu1", "summary", "ok", closing)]
    assert replayed(monkeypatch, "plan", events) == Said(1, "the table\n", "\ngpu2: It does not fit.\n")


def test_status_adds_the_next_step_and_repeats_nothing(monkeypatch):
    cases = {"Missing sudo password": "\ngpu1, gpu2: Give sudo's password with -K.\n", "It is down.": ""}
    for problem, advice in cases.items():
        closing = {"text": "the table", "hosts": {host: {"problem": problem} for host in ("gpu1", "gpu2")}}
        assert replayed(monkeypatch, "status", [("gpu1", "overview", "ok", closing)]) == Said(1, "the table\n", advice)


@pytest.mark.parametrize("earlier", [[], [("gpu2", "survey", "unreachable", {"msg": "No route."})]])
def test_ansible_dying_in_a_cutover_is_not_called_harmless(monkeypatch, earlier):
    said = replayed(monkeypatch, "deploy", [*earlier, ("gpu1", "cutover", None, None)], status=-9)
    assert (said.status, "No server was touched" in said.err) == (1, False)
    assert "ended with status -9.\n" in said.err
    assert "gpu1: Its switch had been asked for" in said.err


def test_an_interrupted_run_that_does_not_end_is_killed(monkeypatch):
    kills = []

    def run(playbook, on_event, on_idle):
        signal.raise_signal(signal.SIGTERM)
        kills.append(on_idle())
        monkeypatch.setattr("time.monotonic", lambda: 1e12)
        kills.append(on_idle())
        return 254

    monkeypatch.setattr(Playbook, "run", run)
    monkeypatch.setattr("dflash_deploy._hosts.watching.all_processes", list)
    assert (cli("deploy", "gpu1").status, kills) == (143, [False, True])


def test_ansibles_own_errors_come_without_their_excerpt(monkeypatch):
    error = "[ERROR]: YAML parsing failed.\nOrigin: /srv/vars.yml:2:1\n\n1 dflash_api_key: sk-a-key\n2 [\n"
    said = replayed(monkeypatch, "status", [error])
    assert said == Said(2, "", "dflash-deploy: YAML parsing failed.\nIt is at /srv/vars.yml:2:1.\n")


def test_a_warning_comes_without_the_tasks_output(monkeypatch):
    noise = "[WARNING]: Host 'gpu1' is using the discovered Python interpreter at '/usr/bin/python3'.\nok: [gpu1]"
    events = [noise, "[WARNING]: The guard rolled back.\nok: [gpu1] => {}", "ok: [gpu2]\n[WARNING]: A disk is full."]
    said = replayed(monkeypatch, "status", events, status=0)
    assert said == Said(0, "", "[WARNING]: The guard rolled back.\n[WARNING]: A disk is full.\n")


def test_help_has_examples_fits_80_columns_and_loads_no_library(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    commands = re.findall(r"^    (\w+) ", cli("--help").out, re.MULTILINE)
    assert {"init", "plan", "deploy", "rollback", "status", "verify", "logs", "history"} <= set(commands)
    for command in commands:
        text = cli(command, "--help").out
        assert (f"examples:\n  dflash-deploy {command}" in text, max(map(len, text.splitlines())) <= 80) == (True, True)
    script = "import sys, dflash_deploy._cli; print({'ansible', 'rich', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_host_cannot_write_more_than_a_comment_into_an_inventory():
    server = {"engine": "SGLang", "port": 1, "user": "llm", "model": "m\n      ansible_host: elsewhere\x00"}
    survey = {"servers": [server], "gpus": [], "no_gpus": "None.", "needs_root": False}
    text = inventory_text({"007": {}}, {"007": survey}, {})
    assert yaml.safe_load(text) == {"gpu_hosts": {"hosts": {"007": None}, "vars": {"dflash_drafter": None}}}


def test_a_copy_shows_bytes_rate_and_time_left(capsys, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    board = Board(is_quiet=False)
    for now[0], done in ((0, 500_000_000), (5, 600_000_000), (20, 900_000_000)):
        board.show("gpu1", "Copying", done, 3_300_000_000, "bytes")
    assert capsys.readouterr().err.splitlines() == [
        "gpu1: Copying: 500.0 MB of 3.3 GB",
        "gpu1: Copying: 900.0 MB of 3.3 GB, 20.0 MB/s, 0:02:00 left",
    ]


def test_the_command_tunes_ansible_as_a_checkout_does():
    config = configparser.ConfigParser()
    config.read(REPO / "ansible.cfg")
    values = {name: value for section in config.values() for name, value in section.items()}
    del values["collections_path"], values["host_key_checking"]
    assert sorted(values.values()) == sorted(TUNING.values())


@pytest.mark.parametrize("words", [["plan", "gpu1.invalid"], ["demo"]])
def test_a_controller_that_is_not_linux_is_told_so_and_can_still_translate(monkeypatch, words):
    assert cli("translate", "--", "sglang", "serve", "m").status == 0
    monkeypatch.setattr("sys.platform", "darwin")
    cli(*words).refused("must be Linux, and this one is darwin")
    assert cli("translate", "--", "sglang", "serve", "m").status == 0


def test_a_run_changes_the_mode_of_no_file_that_outlasts_it(monkeypatch):
    """ansible-runner's chmod follows links. On /dev/null, root's locks others out, and anyone else's fails."""
    changed = []
    monkeypatch.setattr(os, "chmod", lambda path, *_, **__: changed.append(Path(path).resolve()))
    assert Playbook("status", ["--list-hosts"], inventory="gpu_hosts: {hosts: {gpu1: }}").run(print) == 0
    assert changed
    assert list(filter(Path.exists, changed)) == []
