"""A host that the released commit deployed, in the hands of today's code."""

import os

import pytest

from tests.support.command import command
from tests.support.fleet import serving_fleet
from tests.support.lab import why_unavailable
from tests.support.released import init_arguments, is_released, lost_keys, running_from, tree_of

UNIT_FILES = "find /etc/systemd/system -printf '%p %l\\n' | sort; cat /etc/systemd/system/sglang.service"


@pytest.mark.slow
@pytest.mark.hosts
@pytest.mark.skipif(why_unavailable(), reason=f"{why_unavailable()}")
def test_a_newer_tool_restarts_nothing_and_can_take_the_host_back_to_its_own_server(tmp_path):
    tree = tree_of()
    with serving_fleet(1, tmp_path) as ((host,), controller):

        def today(name, *arguments):
            said = command(controller, name.split()[0], "--json", *arguments).json
            assert lost_keys(name, said) == []
            return said["hosts"]["h1"]

        before, mode = host.sh(UNIT_FILES), os.stat(os.devnull).st_mode
        assert command(running_from(tree, controller), "deploy", "--json").json["ok"]
        assert os.stat(os.devnull).st_mode == mode
        assert is_released(host.lab.root("h1") / "opt/dflash/agent.pyz")
        pid, units = host.pid(), host.sh(UNIT_FILES)

        status = today("status")
        assert (status["engine"], status["healthy"], status["drift"], status["problem"]) == ("vLLM", True, [], None)
        assert today("verify")["probes"]["acceptance_length"] == 4
        assert "Application startup complete" in str(today("logs", "--lines", "1000"))
        assert status["release"] in str(today("history"))
        assert today("plan")["result"] == "unchanged"
        assert today("deploy unchanged")["result"] == "unchanged"
        assert (host.pid(), host.sh(UNIT_FILES), today("status")["drift"]) == (pid, units, [])

        # The released unit and record, with the agent that today's deploy has left.
        host.sh("systemctl restart dflash-vllm-default")
        host.await_engine("vllm")

        assert today("rollback")["result"] == "rolled back"
        assert (host.engine(), host.user(), host.sh(UNIT_FILES)) == ("sglang", "llm", before)
        # A migration restarts the server anyway, so today's may have another launch. It must then keep that one.
        serving, pid = today("deploy")["serving"], host.pid()
        again = today("deploy unchanged")
        assert (again["result"], again["serving"], host.pid(), host.engine()) == ("unchanged", serving, pid, "vllm")
        assert today("remove")["result"] == "removed"
        assert (host.engine(), host.sh(UNIT_FILES), host.sh("ls /opt")) == ("sglang", before, "")
        assert "SGLang" in str(today("init", *init_arguments(controller)))
