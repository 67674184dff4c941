"""Programs of the operator's own supervisord."""

import hashlib
import os
import sys
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import kill_tree
from tests.support.adoption import needs, operator_of
from tests.support.local import free_port

BIN = Path(sys.executable).parent
PASSWORD = "100% private"
CONFIG = """\
[supervisord]
[rpcinterface:supervisor]
supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface
[supervisorctl]
serverurl = {url}
username = ops
password = {password}
[program:bystander]
command = sleep 600
"""


@pytest.fixture
def operator(host):
    needs(BIN / "supervisord")
    with operator_of(host) as operator:
        # supervisord expands each variable of its own environment.
        operator.env["NOTE"] = "chat"
        yield operator


def start(operator, server, url, program="", main=""):
    operator.write("run.sh", f"#!/bin/bash\n{operator.sglang()}\necho ended\n")
    operator.write("conf.d/sglang.conf", program)
    operator.write("supervisord.conf", CONFIG.format(url=url, password=PASSWORD.replace("%", "%%")) + server + main)
    operator.sh(f"{BIN}/supervisord -c supervisord.conf")
    return operator.await_server().ancestors()[1]


def states(operator):
    return {line.split()[0]: line.split()[1] for line in operator.output(BIN / "supervisorctl", "status").splitlines()}


def test_a_program_stays_stopped_across_a_restart_of_supervisord_and_is_handed_back(operator):
    folder, port = operator.host.folder, free_port()
    hashed = hashlib.sha1(PASSWORD.encode()).hexdigest()
    server = f"[inet_http_server]\nport = 127.0.0.1:{port}\nusername = ops\npassword = {{SHA}}{hashed}\n"
    program = "[program:sglang]\ncommand = %(here)s/../run.sh\nautorestart = true\nstartsecs = 0\n"
    supervisord = start(operator, server, f"http://127.0.0.1:{port}", program, "[include]\nfiles = conf.d/*.conf\n")
    assert operator.survey().warnings == []

    def restart_supervisord():
        assert states(operator) == {"bystander": "RUNNING", "sglang": "STOPPED"}
        assert [path.stat().st_mode & 0o077 for path in folder.glob("conf.d/*dflash*")] == [0]
        supervisord.signal(15)
        assert wait_until(lambda: not supervisord.alive(), 30)
        operator.sh(f"{BIN}/supervisord -c supervisord.conf")
        assert wait_until(lambda: states(operator) == {"bystander": "RUNNING", "sglang": "STOPPED"}, 30)

    assert str(operator.cycle(restart_supervisord)) == "SGLang (supervisord program sglang)"
    assert os.listdir(folder / "conf.d") == ["sglang.conf"]
    assert operator.respawns()


@pytest.mark.slow
def test_a_program_in_a_group_comes_back_even_if_supervisord_is_gone(operator, tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "s"
    main = "[program:sglang]\ncommand = ./run.sh\nautorestart = true\n[group:all]\nprograms = sglang, bystander\n"
    supervisord = start(operator, f"[unix_http_server]\nfile = {socket}\n", f"unix://{socket}", main=main)
    assert "unless it has autostart=false" in operator.survey().warnings[0]

    def only_it_has_stopped():
        assert states(operator) == {"all:bystander": "RUNNING", "all:sglang": "STOPPED"}

    operator.cycle(only_it_has_stopped, quiet_for=1.5)
    before = operator.how_it_runs()
    operator.stop()
    kill_tree([supervisord])
    operator.service().start(1)
    assert operator.how_it_runs() == before


@pytest.mark.slow
def test_a_supervisord_with_no_control_socket_is_refused(operator):
    start(operator, "", "unix:///nowhere", main="[program:sglang]\ncommand = ./run.sh\n")
    with pytest.raises(DeployError, match=r"no control socket.*dflash_replace"):
        operator.survey()
