"""Starting vLLM before the stop, under supervisord. tests/hosts has the same under systemd."""

import signal
import socket
import subprocess
import sys

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._adoption.running import running_servers
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._cutover import early_start
from ansible_collections.dflash.deploy.plugins.module_utils._engines import early_start_script
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import all_processes
from ansible_collections.dflash.deploy.plugins.module_utils._operations.service import control
from tests.support.gpus import STANDINS, Gpus
from tests.support.holds import Hold
from tests.support.local import request
from tests.support.steps import caller


def held_in(host):
    """The held server and its supervisord."""
    folder = str(host.instance.folder)
    return [
        each
        for each in all_processes()
        if (each.name == "dflash-held" and f"{folder}/early_start.py" in each.argv())
        or (each.link("cwd") or "").startswith(f"{folder}/supervisord/held")
    ]


def deploy_until(host, steps, point, **values):
    """Return the worker, the hold and the held server."""
    hold = Hold(host.gpu_folder, point, f"test -e {host.instance.folder}/guard.ready")
    worker = steps.in_background(lambda: steps.deploy(**values))
    hold.await_reached()
    (held,) = (each for each in held_in(host) if each.name == "dflash-held")
    return worker, hold, held


def last_report(host):
    return host.instance.history.entries()[-1]["report"]


def test_the_process_that_imported_beside_the_old_server_becomes_the_new_one(host, steps):
    old = host.start_sglang()
    worker, hold, held = deploy_until(host, steps, "vllm-import")
    assert (host.server(), (held.folder / "oom_score_adj").read_text()) == (old, "1000\n")
    assert held not in [server.process for server in running_servers()]
    hold.release()
    worker.join()

    server = host.server()
    assert (server, server.name, last_report(host)["started_early"], held_in(host)) == (held, "vllm", "yes", [])
    assert (server.folder / "oom_score_adj").read_text() == (old.folder.with_name("self") / "oom_score_adj").read_text()
    assert server.environment() == host.instance.current().launch.env
    assert server in [each.process for each in running_servers() if each.port == host.port]
    server.signal(signal.SIGKILL)
    assert wait_until(lambda: host.engine() == "vllm" and host.server() != server, 30)


def test_a_restart_and_a_rollback_to_our_release_start_early_too(host, steps):
    host.start_sglang()
    steps.deploy(api_key=["a", "b"])
    assert steps.deploy(api_key=["c", "d"], speculative_tokens=7)["started_early"] == "yes"
    assert [request(host.port, "/v1/models", key=key)[0] for key in "bcd"] == [401, 200, 200]
    before = host.server()

    assert control("restart", steps.settings()[0], caller(), check_mode=False).started_early == "yes"

    assert (before.alive(), host.engine("d")) == (False, "vllm")
    assert steps.rollback()["started_early"] == "yes"
    assert "started_early" not in steps.rollback()
    assert (host.engine(), held_in(host)) == ("sglang", [])


@pytest.mark.parametrize("point", ["vllm-import", "sglang-exit"])
def test_it_ends_with_a_killed_worker_and_waits_for_no_guard(host, steps, point):
    host.start_sglang()
    worker, _, _ = deploy_until(host, steps, point, confirm_timeout=600)
    worker.kill()
    assert wait_until(lambda: not held_in(host), 20), held_in(host)


def test_it_ends_with_a_cancelled_deploy(host, steps):
    old = host.start_sglang()
    worker, _, _ = deploy_until(host, steps, "vllm-import")
    worker.terminate()
    worker.join()
    assert (held_in(host), host.server(), "was not stopped" in last_report(host)["msg"]) == ([], old, True)


@pytest.mark.parametrize(
    ("point", "reason"),
    [("vllm-import", "it exited during its imports"), ("sglang-exit", "it was lost while it waited")],
)
def test_if_it_dies_vllm_starts_afresh(host, steps, point, reason):
    host.start_sglang()
    worker, hold, held = deploy_until(host, steps, point)
    held.signal(signal.SIGKILL)
    assert wait_until(lambda: not held.alive(), 10)
    hold.release()
    worker.join()
    assert (host.engine(), last_report(host)["started_early"], held_in(host)) == ("vllm", f"no, because {reason}", [])


def wrapper(host, _):
    (script := host.folder / "wrapper").write_text(f'#!/bin/sh\nexec {STANDINS / "bin/vllm"} "$@"\n')
    script.chmod(0o755)
    return {"vllm_command": str(script)}


def hidden_processes(host, _):
    Gpus(hide_pids=True).write(host.gpu_folder)
    return {}


def ram(*readings):
    def arrange(_, patch):
        figures = iter(readings)
        patch.setattr(early_start, "free_ram", lambda: next(figures) << 20)
        return {}

    return arrange


@pytest.mark.parametrize(
    ("arrange", "reason"),
    [
        (lambda *_: {"early_start": False}, "dflash_early_start is false"),
        (lambda *_: {"vllm_env": {"STANDIN_FAULT": "vram-at-import"}}, "it took GPU memory"),
        (wrapper, "wrapper is a wrapper"),
        (hidden_processes, "nvidia-smi does not list the old server's processes"),
        (ram(4095), "4095 MiB of RAM available, and that takes 4096"),
        (ram(4096, 2047), "2047 MiB of RAM available, and that takes 2048"),
    ],
)
def test_where_it_might_harm_the_old_server_vllm_starts_after_the_stop(host, steps, monkeypatch, arrange, reason):
    host.start_sglang()
    report = steps.deploy(**arrange(host, monkeypatch))
    assert (report["result"], reason in report["started_early"], held_in(host)) == ("deployed", True, [])
    assert str(host.instance.early_start_script) not in host.server().argv()


def test_its_command_line_can_be_run_by_hand():
    command = [sys.executable, early_start_script.__file__, STANDINS / "bin/vllm", "--version"]
    assert subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True) == "0.35.0\n"


def test_it_has_the_interpreters_flags_of_an_ordinary_start(host, steps):
    host.start_sglang()
    script = (STANDINS / "bin/vllm").read_text().replace("__file__", repr(str(STANDINS / "bin/vllm")))
    (command := host.folder / "vllm").write_text(script.replace("/usr/bin/env python3", f"{sys.executable} -E"))
    command.chmod(0o755)
    assert steps.deploy(vllm_command=str(command))["started_early"] == "yes"
    assert host.server().argv()[:2] == [sys.executable, "-E"]


def test_it_imports_nothing_for_a_cutover_that_has_ended_already():
    ours, theirs = socket.socketpair()
    ours.close()
    command = [sys.executable, early_start_script.__file__, STANDINS / "bin/vllm", "serve"]
    with theirs:
        assert subprocess.check_output(command, stdin=theirs) == b""
