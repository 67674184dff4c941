"""Lab hosts that each serve a stand-in SGLang to the lab's network."""

import contextlib
import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.support.gpus import STANDINS, Gpus
from tests.support.lab import Lab
from tests.support.lab_hosts import LabHost, lab_controller
from tests.support.models import write_drafter, write_target
from tests.support.scene import SGLANG


@contextlib.contextmanager
def serving_fleet(count, folder, shares=()):
    """Yield the hosts and their controller."""
    target = write_target(folder / "target")
    with Lab().up(count, [STANDINS, *shares]) as lab:

        def prepare(name):
            host = LabHost(lab, name)
            Gpus().install(lab, name)
            shutil.copytree(target, lab.root(name) / "srv/target")
            host.install_unit([*SGLANG, "--served-model-name", "chat"], {"PYTHONPATH": STANDINS})
            host.await_engine("sglang", timeout=300)
            return host

        with ThreadPoolExecutor(2) as pool:
            hosts = list(pool.map(prepare, lab.hosts))
        drafter = write_drafter(folder / "drafter.safetensors")
        yield hosts, lab_controller(lab, folder, dflash_drafter=drafter, dflash_vllm_command=STANDINS / "bin/vllm")
