import pytest

from tests.support.gpus import STANDINS
from tests.support.local import LocalHost
from tests.support.models import write_drafter
from tests.support.playbooks import Controller


@pytest.fixture
def drafter(tmp_path):
    return write_drafter(tmp_path / "downloads/my drafter.safetensors")


@pytest.fixture
def controller(tmp_path, drafter):
    controller = Controller(tmp_path)
    controller.group = {"dflash_drafter": drafter, "dflash_vllm_command": STANDINS / "bin/vllm"}
    return controller


@pytest.fixture
def add_host(tmp_path, controller):
    hosts = []

    def add(name):
        hosts.append(LocalHost(tmp_path / name))
        controller.hosts[name] = hosts[-1].variables
        return hosts[-1]

    yield add
    for host in hosts:
        host.stop_everything()


@pytest.fixture
def host(add_host):
    return add_host("gpu1")
