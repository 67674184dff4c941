"""The command line's own logic."""

import configparser
import re
import subprocess
import sys

import pytest
import yaml

from dflash_deploy._hosts.board import Board
from dflash_deploy._hosts.init import inventory_text
from dflash_deploy._hosts.invocation import hosts_named
from dflash_deploy._runner import TUNING
from tests.support.cli import cli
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
        (["init", "gpu", "--drafter", "gone.safetensors"], "does not exist here"),
    ],
)
def test_bad_input_is_refused_before_any_playbook_runs(arguments, phrase, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ansible_runner.run", None)
    (tmp_path / "fleet.yml").touch()
    cli(*arguments).refused(phrase)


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
