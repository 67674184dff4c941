"""Ending a process tree that forks while it is being ended."""

import subprocess

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host import processes
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import (
    Process,
    all_processes,
    end_tree,
    kill_tree,
)

FORKING = "echo $$; for _ in {1..500}; do sleep 60 & done; wait"


class Shell:
    """Runs a script in a session of its own. The script prints a process id once it is ready."""

    def run(self, script):
        self.shell = subprocess.Popen(["bash", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
        return Process.find(int(self.shell.stdout.readline()))

    def left(self):
        return [each for each in all_processes() if each.session == self.shell.pid]


@pytest.fixture
def shell():
    shell = Shell()
    yield shell
    with shell.shell:
        kill_tree(shell.left())


@pytest.mark.parametrize("job_control", ["", "set -m; "])
def test_a_child_forked_just_before_the_kill_is_killed_too(shell, job_control):
    kill_tree([shell.run(job_control + FORKING)])
    assert shell.left() == []


def test_a_child_forked_by_a_leader_as_it_exits_is_killed_too(shell):
    end_tree(shell.run("trap 'sleep 60 & exit' TERM; echo $$; while :; do sleep 0.01; done"), grace=10)
    assert shell.left() == []


def test_a_job_of_a_shell_is_killed_whole_and_the_shell_is_spared(shell):
    kill_tree([shell.run(f"set -m; bash -c '{FORKING}' & exec sleep 60")])
    assert [each.pid for each in shell.left()] == [shell.shell.pid]


def test_what_a_launcher_in_the_same_group_starts_meanwhile_is_spared(shell):
    server = shell.run(
        "trap '(tail -f /dev/null &)' USR1; "
        "bash -c \"trap 'kill -USR1 $$; sleep 0.3; exit' TERM; echo \\$\\$; while :; do sleep 0.01; done\" & "
        "wait; wait; exec sleep 60"
    )
    end_tree(server, grace=10)
    assert not server.alive()
    assert wait_until(lambda: sorted(each.name for each in shell.left()) == ["sleep", "tail"], 10), shell.left()


LAUNCHER = Process(10, 1, parent=1, session=10, name="launcher", group=10)
SERVER = Process(11, 2, parent=10, session=10, name="server", group=10)
ORPHAN = Process(12, 3, parent=1, session=10, name="orphan", group=10)


@pytest.mark.parametrize(
    ("scans", "killed"),
    [
        pytest.param([[SERVER], [], [ORPHAN]], {SERVER, ORPHAN}, id="the server's"),
        pytest.param([[LAUNCHER, SERVER], [], [ORPHAN]], {SERVER}, id="perhaps the launcher's"),
        pytest.param([[LAUNCHER, SERVER], [SERVER], [ORPHAN]], {SERVER}, id="the launcher dies first"),
        pytest.param([[], [ORPHAN]], set(), id="the server is long gone"),
    ],
)
def test_a_scan_that_misses_both_a_parent_and_its_last_child(monkeypatch, scans, killed):
    signalled, remaining = set(), iter(scans)
    monkeypatch.setattr(processes, "all_processes", lambda: next(remaining, []))
    monkeypatch.setattr(Process, "signal", lambda process, _: signalled.add(process))
    kill_tree([SERVER])
    assert signalled == killed
