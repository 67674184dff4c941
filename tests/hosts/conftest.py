import pytest

from tests.support.containers import IMAGE, ContainerHost, container_lab
from tests.support.gpus import STANDINS, Gpus
from tests.support.lab import Lab, why_unavailable
from tests.support.lab_hosts import LabHost, lab_controller
from tests.support.models import write_drafter, write_target
from tests.support.scene import Scene


@pytest.fixture
def target(tmp_path):
    return write_target(tmp_path / "target")


@pytest.fixture
def drafter(tmp_path):
    return write_drafter(tmp_path / "modèles à moi/it's $HOME.safetensors")


@pytest.fixture
def lab(request):
    if reason := why_unavailable():
        pytest.skip(reason)
    with Lab().up(getattr(request, "param", 1), [STANDINS]) as lab:
        yield lab


@pytest.fixture
def host(lab, target):
    """The first host, with two GPUs and a model in /srv/target."""
    Gpus().install(lab, "h1")
    lab.run(["rsync", "-a", "-e", f"ssh -F {lab.ssh_config}", target, "h1:/srv/"], check=True)
    return LabHost(lab)


@pytest.fixture
def controller(lab, tmp_path, drafter):
    return lab_controller(lab, tmp_path, dflash_drafter=drafter, dflash_vllm_command=STANDINS / "bin/vllm")


@pytest.fixture
def scene(host, controller, tmp_path):
    controller.group["dflash_drafter"] = write_drafter(tmp_path / "drafter.safetensors", mlp=1000)
    return Scene(host, controller, tmp_path)


@pytest.fixture
def container_host(target):
    """Return a function that boots a host with docker or podman, two GPUs, an image and a model in /srv/target."""
    if reason := why_unavailable():
        pytest.skip(reason)
    with container_lab() as lab:

        def boot(runs, toolkit=True):
            lab.up(1, [STANDINS])
            lab.run(["rsync", "-a", "-e", f"ssh -F {lab.ssh_config}", target, "h1:/srv/"], check=True)
            host = ContainerHost(lab, runs).add_gpus(toolkit)
            host.add_image()
            return host

        yield boot


@pytest.fixture
def image_controller(tmp_path, drafter):
    def make(host):
        settings = {"dflash_vllm_image": IMAGE, "dflash_container_args": host.arguments}
        return lab_controller(host.lab, tmp_path, dflash_drafter=drafter, **settings)

    return make
