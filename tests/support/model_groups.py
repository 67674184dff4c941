"""Lab hosts that serve one model together, and what must be true of them after any fault."""

import contextlib
import shutil

from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from tests.support.gpus import STANDINS, Gpus
from tests.support.holds import Hold
from tests.support.lab import Lab
from tests.support.lab_hosts import PORT, LabHost, lab_controller
from tests.support.models import write_drafter, write_target
from tests.support.scene import ENGINE_PROCESSES, SGLANG, install_wrappers

_GENERATE = f"""
import json, urllib.request as web
try:
    body = json.dumps({{"prompt": "Hello", "max_tokens": 2}}).encode()
    request = web.Request("http://127.0.0.1:{PORT}/v1/completions", body, {{"Content-Type": "application/json"}})
    web.urlopen(request, timeout=5).read()
    print(json.load(web.urlopen("http://127.0.0.1:{PORT}/v1/models"))["data"][0]["owned_by"])
except OSError:
    pass
"""


class ModelGroup:
    """`hosts` are by rank."""

    def __init__(self, hosts):
        self.hosts, self.head, self.lab = hosts, hosts[0], hosts[0].lab

    def start_sglang(self, *options, env=None):
        spread = ["--tp", len(self.hosts), "--nnodes", len(self.hosts), "--dist-init-addr", f"{self.head.name}:5000"]
        for rank, host in enumerate(self.hosts):
            argv = [*SGLANG, *spread, "--node-rank", rank, *options]
            host.install_unit(argv, {"PYTHONPATH": STANDINS, **(env or {})})
        self.await_generation("sglang")
        return self

    def generates(self):
        """Return the engine that answers a request, which takes every rank."""
        return self.head.sh("python3", input=_GENERATE, check=False)

    def await_generation(self, engine, timeout=120):
        assert wait_until(lambda: self.generates() == engine, timeout, interval=0.5), self.journals()

    def journals(self):
        return "\n".join(host.sh("journalctl -n 2000 | grep -v 'sshd\\|sudo\\|HTTP' | tail -40") for host in self.hosts)

    def path(self, host, path):
        return self.lab.root(host.name) / path.lstrip("/")

    def instance(self, host):
        return Instance(Layout(self.path(host, "/opt/dflash")), "default")

    def hold(self, host, point, condition="true"):
        return Hold(self.path(host, "/var/lib/standin-gpus"), point, condition)

    def pids(self):
        return [host.sh("systemctl show --value --property=MainPID dflash-vllm-default") for host in self.hosts]

    def _findings(self):
        """Return for each host: the engines that run, that start at boot, and that its record names."""
        found = []
        for host in self.hosts:
            running = [
                "vllm" if "vllm" in line.lower() else "sglang"
                for line in host.sh(ENGINE_PROCESSES, check=False).splitlines()
            ]
            units = {"sglang": "sglang", "dflash-vllm-default": "vllm"}
            current, state = self.instance(host).current(), self.instance(host).state()
            at_boot = [engine for unit, engine in units.items() if host.is_enabled(unit)]
            found.append((running, at_boot, current.engine if current else "sglang", state.pending))
        return found

    def ends_with(self, engine, timeout=180):
        """It gets there by itself: the hosts are only looked at."""
        wanted = [([engine] * 2, [engine], engine, None)] * len(self.hosts)
        assert wait_until(lambda: self._findings() == wanted, timeout, interval=1), (self._findings(), self.journals())
        self.await_generation(engine)
        if engine == "vllm":
            head, *followers = (self.instance(host).current() for host in self.hosts)
            assert head.launch.followers == [each.id for each in followers]


@contextlib.contextmanager
def model_groups(folder, groups=1, ranks=2):
    """Yield groups with simulated GPUs and no server yet, and their controller."""
    target = write_target(folder / "target")
    with Lab().up(groups * ranks, [STANDINS]) as lab:
        hosts = [LabHost(lab, name) for name in lab.hosts]
        drafter = write_drafter(folder / "drafter.safetensors")
        controller = lab_controller(lab, folder, dflash_drafter=drafter, dflash_vllm_command=STANDINS / "bin/vllm")
        for place, host in enumerate(hosts):
            Gpus().install(lab, host.name)
            install_wrappers(lab.root(host.name))
            shutil.copytree(target, lab.root(host.name) / "srv/target")
            controller.hosts[host.name]["dflash_model_group"] = f"group{place // ranks}"
        yield [ModelGroup(hosts[at : at + ranks]) for at in range(0, len(hosts), ranks)], controller
