"""A lab host that serves a polling client, and what must be true of it after any fault."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys

from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import Process, kill_tree
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from tests.support.gpus import STANDINS
from tests.support.holds import Hold
from tests.support.lab import SCRIPT
from tests.support.lab_hosts import PORT

SGLANG = ["/usr/bin/python3", "-m", "sglang.launch_server", "--model-path", "/srv/target", "--host", "0.0.0.0"]
INSTANCE = "/opt/dflash/instances/default"
_OPERATORS_FILES = "find /srv /etc/systemd/system/sglang.service /etc/shop -type f -exec sha256sum {} + | sort"
# A rehearsal may outlive its controller. It is no server, but its source, which is in its command, quotes `vllm serve`.
ENGINE_PROCESSES = "ps -eo args | grep -E 'sglang[.]launch_server|vllm[ ]serve( |$)|^sglang::|^VLLM::'"

# An rsync that can be held after 100 kB, and that damages what it has received, as often as a test has ordered.
_RSYNC = f"""#!/usr/bin/python3
import os, pathlib, select, subprocess, sys
sys.path.insert(0, {str(STANDINS)!r})
from standin import holds
rsync = subprocess.Popen(["/usr/bin/rsync", *sys.argv[1:]], stdin=subprocess.PIPE, bufsize=0)
passed = 0
with rsync.stdin:
    while rsync.poll() is None:
        if select.select([0], [], [], 0.05)[0]:
            if not (data := os.read(0, 16384)):
                break
            passed += rsync.stdin.write(data)
        if passed > 100_000:
            holds.wait_at("rsync")
rsync.wait()
for order in sorted(pathlib.Path("/run/standin-gpus/damage").glob("*"))[:1]:
    order.unlink()
    for path in pathlib.Path().iterdir():
        path.write_bytes(path.read_bytes()[:-4] + b"oops")
sys.exit(rsync.returncode)
"""
# A systemctl that can be held as the guard is released, which is the first thing after a commit.
_SYSTEMCTL = f"""#!/bin/sh
case "$*" in *disable*dflash-guard*)
    PYTHONPATH={STANDINS} python3 -c 'from standin import holds; holds.wait_at("guard-release")'
esac
exec /usr/bin/systemctl "$@"
"""


def install_wrappers(root):
    for name, script in (("rsync", _RSYNC), ("systemctl", _SYSTEMCTL)):
        (root / "usr/local/bin" / name).write_text(script)
        (root / "usr/local/bin" / name).chmod(0o755)


class Scene:
    def __init__(self, host, controller, folder):
        self.host, self.lab, self.controller = host, host.lab, controller
        self._polls = folder / "polls"
        self._drafter = controller.group["dflash_drafter"]
        # The lab's own ssh settings notice a dead link in 10 s.
        controller.group["ansible_ssh_args"] = "-o ControlMaster=auto -o ControlPersist=60s"
        install_wrappers(self.path("/"))

    def start_old_server(self, fault, by_hand):
        env = {"PYTHONPATH": STANDINS, "STANDIN_FAULT": fault}
        if by_hand:
            variables = " ".join(f"{name}={value}" for name, value in env.items())
            self.lab.ssh("deploy@h1", f"{variables} nohup {' '.join(SGLANG)} > sglang.log 2>&1 < /dev/null &")
        else:
            self.host.install_unit(SGLANG, env, extra="KillMode=process" if fault == "leave-child" else "")

    def begin(self, fault="", by_hand=False):
        self.start_old_server(fault, by_hand)
        self.host.await_engine("sglang")
        self._files = self._operators_files()
        command = [SCRIPT, "run", sys.executable, STANDINS / "poll.py", f"http://{self.lab.address('h1')}:{PORT}"]
        with self._polls.open("w") as polls:
            subprocess.Popen(command, stdout=polls, env={**os.environ, **self.lab.variables})
        self._await_client("sglang")
        return self

    def path(self, path):
        return self.lab.root("h1") / path.lstrip("/")

    @property
    def instance(self):
        return Instance(Layout(self.path("/opt/dflash")), "default")

    def hold(self, point, condition="true"):
        return Hold(self.path("/var/lib/standin-gpus"), point, condition)

    def damage_transfers(self, count):
        orders = self.path("/var/lib/standin-gpus/damage")
        orders.mkdir()
        orders.chmod(0o777)
        for number in range(count):
            (orders / str(number)).touch()

    def answers(self):
        """Return what the client has met, without repeats. A dash is a request that failed."""
        engines = (line.split()[1] for line in self._polls.read_text().rpartition("\n")[0].splitlines())
        return [engine for engine, _ in itertools.groupby(engines)]

    def _await_client(self, engine):
        assert wait_until(lambda: self.answers()[-1:] == [engine], 60), self.answers()

    def _operators_files(self):
        return self.host.sh(_OPERATORS_FILES), self._drafter.read_bytes()

    def await_calm(self):
        """Wait for the host to settle by itself. Its disk is only read, and not through its network."""
        instance, guard = self.instance, self.path("/etc/systemd/system/dflash-guard-default.service")
        calm = wait_until(lambda: instance.state().pending is None and not guard.exists(), 120)
        assert calm, (instance.state(), instance.history.entries())

    def ends_with(self, engine):
        self.await_calm()
        self._await_client(engine)
        current = self.instance.current()
        assert (current.engine if current else "sglang") == engine
        server_and_worker = self.host.sh(ENGINE_PROCESSES).lower().splitlines()
        assert [engine in line for line in server_and_worker] == [True, True], server_and_worker
        at_boot = {path.name for path in self.path("/etc/systemd/system/multi-user.target.wants").iterdir()}
        units = {"sglang.service": "sglang", "dflash-vllm-default.service": "vllm"}
        installed = [unit for unit in units if self.path(f"/etc/systemd/system/{unit}").exists()]
        assert {unit for unit in at_boot if unit.startswith(("sglang", "dflash"))} == {
            unit for unit in installed if units[unit] == engine
        }
        assert self._operators_files() == self._files

    def deploys_again(self):
        run = self.controller.deploy().succeeded()
        self.ends_with("vllm")
        return run


class ContainerScene(Scene):
    """Under Docker, Compose runs the old server. Under podman a unit does."""

    def start_old_server(self, fault, by_hand):
        self.host.compose() if self.host.runs == "docker" else super().start_old_server(fault, by_hand)

    def ends_with(self, engine):
        super().ends_with(engine)

        def ours():
            return [name for name in self.host.containers("--all") if name.startswith("dflash")]

        # A module that has outlived its controller may still be in one of its checks.
        assert wait_until(lambda: ours() == ["dflash-vllm-default"] * (engine == "vllm"), 30), ours()
        if self.host.runs == "docker":
            policy = self.host.inspect("shop_llm_1")["HostConfig"]["RestartPolicy"]["Name"]
            assert policy == ("no" if engine == "vllm" else "always")


def kill(playbook):
    """SIGKILL a playbook with its workers and their ssh clients, as a dying laptop would."""
    kill_tree([Process.find(playbook.pid)])
    playbook.wait()


def interrupt(playbook):
    os.killpg(playbook.pid, signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        playbook.wait(60)
    assert playbook.returncode not in (None, 0)
