"""An operator at a shell, in a network of their own, and the server that they start there."""

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._agent.archive import install_agent
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._gate.verify import await_health
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import all_processes, kill_tree
from ansible_collections.dflash.deploy.plugins.module_utils._operations.survey import survey
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for
from tests.support.engines import private_network, why_no_private_network
from tests.support.gpus import STANDINS
from tests.support.local import request
from tests.support.steps import settings_from

AWKWARD = 'it\'s "a" $HOME `id` 100% {{ 1 + 1 }} #{pid} é\nline;'
SECRET = "sk-0123456789abcdef"


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


@contextlib.contextmanager
def operator_of(host):
    if reason := why_no_private_network():
        pytest.skip(reason)
    with private_network():
        operator = Operator(host)
        try:
            yield operator
        finally:
            # A late child with a session of its own, such as a tmux pane, is found only by its network.
            while left := operator.processes():
                kill_tree(left)


class Operator:
    def __init__(self, host):
        self.host = host
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(host.folder),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
            "PYTHONPATH": str(STANDINS),
            "CUDA_STANDIN_DIR": str(host.gpu_folder),
            "HF_TOKEN": SECRET,
            "NOTE": AWKWARD,
        }
        (host.folder / "old.log").touch()
        install_agent(host.instance.layout)

    def processes(self):
        """Return all that the test has started: nothing else is in its network."""
        network = os.readlink("/proc/thread-self/ns/net")
        return [each for each in all_processes() if each.link("ns/net") == network and each.pid != os.getpid()]

    def sglang(self, port=None, python=sys.executable):
        words = [str(python), "-m", "sglang.launch_server", "--model-path", str(self.host.target)]
        return shlex.join([*words, "--port", str(port or self.host.port)]) + ' --served-model-name "$NOTE"'

    def write(self, name, text):
        path = self.host.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def sh(self, command):
        """Run a command as a login would, which then ends."""
        with (self.host.folder / "old.log").open("a") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "start_new_session": True}
            status = subprocess.run(["bash", "-c", command], cwd=self.host.folder, env=self.env, **options).returncode
        assert status == 0, self.log()

    def output(self, *argv):
        return subprocess.run(argv, cwd=self.host.folder, env=self.env, capture_output=True, text=True).stdout

    def log(self):
        return (self.host.folder / "old.log").read_text()

    def answers(self, port=None):
        return request(port or self.host.port, "/health")[0] == 200

    def await_server(self, port=None):
        assert wait_until(lambda: self.answers(port), 60), self.log()
        return self.host.server(port)

    def survey(self, replace=None):
        settings = settings_from(root=str(self.host.root), replace=replace or self.host.port)[0]
        return survey(self.host.instance, settings)

    def adopt(self):
        self.await_server()
        self.release = self.survey().old
        self.host.instance.add(self.release)
        return self.release

    def service(self):
        """Return a new one each time, which knows only the record, as the guard's would."""
        return service_for(self.host.instance, self.host.instance.release(self.release.id))

    def stop(self, quiet_for=0.0):
        before = self.service().processes()
        self.service().stop(10)
        time.sleep(quiet_for)
        assert [each for each in before if each.alive()] == []
        assert not self.answers()
        assert (self.service().main_process(), self.service().processes()) == (None, set())
        self.service().stop(10)

    def restore(self):
        main = self.service().start(60)
        assert self.service().start(60) == main == self.service().main_process()
        await_health(self.service(), main, 60)

    def how_it_runs(self):
        server = self.await_server()
        return server.argv(), server.environment(), server.link("cwd"), server.account(), server.status("Umask")

    def cycle(self, while_stopped=lambda: None, quiet_for=0.0):
        """Adopt the server, stop it and restore it, and check that it is the same release as before."""
        before, release = self.how_it_runs(), self.adopt()
        self.stop(quiet_for)
        while_stopped()
        self.restore()
        assert self.how_it_runs() == before
        assert self.survey().old.id == release.id
        return release

    def respawns(self):
        crashed = self.host.server()
        crashed.signal(15)
        return wait_until(lambda: self.host.server() not in (None, crashed), 30)
