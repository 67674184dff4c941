"""Ending a tree of real processes that forks while it is being ended."""

import subprocess

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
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


def test_what_a_launcher_in_the_same_group_starts_meanwhile_is_spared(shell):
    server = shell.run(
        "bash -c \"trap 'kill -USR1 $$; sleep 0.3; exit' TERM; echo \\$\\$; while :; do sleep 0.01; done\" & "
        "trap '(tail -f /dev/null &)' USR1; wait; wait; exec sleep 60"
    )
    end_tree(server, grace=10)
    assert not server.alive()
    assert wait_until(lambda: sorted(each.name for each in shell.left()) == ["sleep", "tail"], 10), shell.left()
