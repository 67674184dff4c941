"""Pulling an image from a real registry, sending one from the controller, and deleting only those."""

import shutil
import subprocess

import pytest

from tests.support.containers import IMAGE, import_command
from tests.support.gpus import STANDINS
from tests.support.models import write_drafter
from tests.support.scene import SGLANG, Scene, kill

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

BOTH = pytest.mark.parametrize("runs", ["docker", "podman"])


def publish(host, tag):
    name = f"localhost:5000/vllm:{tag}"
    host.add_image(name, content=f"touch etc/{tag}; head -c 2000000 /dev/urandom > etc/bulk")
    host.sh(f"{host.runs} push {name}; {host.runs} rmi {name}")
    return name


@BOTH
def test_only_images_that_we_pulled_and_that_nothing_uses_are_deleted(container_host, image_controller, tmp_path, runs):
    host = container_host(runs)
    controller = image_controller(host)
    host.sh("sed -i '/^auth:/,/path:/d' /etc/docker/registry/config.yml; systemctl start docker-registry")
    host.install_unit(SGLANG, {"PYTHONPATH": STANDINS})
    names = {tag: publish(host, tag) for tag in ("pruned", "tagged", "in-use", "last")}
    controller.group["dflash_keep_releases"] = 2
    controller.deploy("--check", dflash_vllm_image=names["pruned"]).succeeded().says("Would pull")
    assert not host.image_id(names["pruned"])

    controller.deploy(dflash_vllm_image=names["pruned"]).succeeded().says(f"Pulled {names['pruned']} with {runs}")
    folder = host.sh("echo /opt/dflash/drafters/*")
    blob = host.sh(f"realpath {folder}/model.safetensors")
    host.sh(f"{runs} create --name reader -v {folder}:/drafter:ro example.com/base true")
    controller.group["dflash_drafter"] = write_drafter(tmp_path / "other.safetensors", mlp=96)
    controller.deploy(dflash_vllm_image=names["tagged"]).succeeded()
    host.sh(f"{runs} tag {names['tagged']} example.com/mine")
    controller.deploy(dflash_vllm_image=names["in-use"]).succeeded()
    host.sh(f"{runs} create --name theirs {names['in-use']}")
    assert (host.image_id(names["pruned"]), host.sh(f"ls {blob}")) == ("", blob)
    controller.deploy(dflash_vllm_image=names["last"]).succeeded()
    controller.deploy().succeeded()

    controller.run("remove.yml").succeeded().says("is left, since a container or a tag of yours uses it")

    assert [tag for tag, name in names.items() if host.image_id(name)] == ["tagged", "in-use"]
    assert (bool(host.image_id(IMAGE)), host.sh(f"realpath -e {folder}/model.safetensors")) == (True, blob)


def test_a_pull_that_would_fill_the_disk_is_refused(container_host, image_controller):
    host = container_host("podman")
    host.sh("mount -t tmpfs -o size=100m tmpfs /var/lib/pods")
    run = image_controller(host).deploy(
        dflash_vllm_image="localhost:5000/vllm/vllm-openai:v1",
        dflash_target="/srv/target",
        dflash_target_remote_src=True,
    )
    run.failed("needs about 35.0 GiB under /var/lib/pods, which has 0.1 GiB free")


@pytest.fixture
def own_podman(tmp_path_factory):
    """Return the variables of a podman on the controller, with storage of its own, and of no Docker."""
    if not shutil.which("podman"):
        pytest.skip("needs podman")
    # podman limits the length of runroot.
    folder = tmp_path_factory.mktemp("p")
    (folder / "storage.conf").write_text(f'[storage]\ndriver="vfs"\nrunroot="{folder}/run"\ngraphroot="{folder}/root"')
    (folder / "containers.conf").write_text(f'[engine]\ntmp_dir="{folder}/tmp"\nevents_logger="none"\nruntime="runc"')
    return {
        "CONTAINERS_STORAGE_CONF": str(folder / "storage.conf"),
        "CONTAINERS_CONF": str(folder / "containers.conf"),
        "DOCKER_HOST": f"unix://{folder}/none",
        "PATH": "/usr/sbin:/usr/bin",
    }


@BOTH
def test_a_host_with_no_registry_is_sent_the_image(container_host, image_controller, own_podman, tmp_path, runs):
    host, name = container_host(runs), "localhost:5000/sent:1"
    controller = image_controller(host)
    controller.env |= own_podman
    scene = Scene(host, controller, tmp_path).begin()
    controller.group["dflash_vllm_image"] = name
    controller.deploy().failed("Neither the host nor the controller can fetch localhost:5000/sent:1")
    bulk = "head -c 3000000 /dev/urandom > etc/bulk"
    importing = import_command("podman", name, [STANDINS / "bin/vllm", "serve"], bulk)
    subprocess.run(importing, shell=True, env={**own_podman, "TMPDIR": tmp_path}, check=True)

    hold = scene.hold("rsync")
    playbook = controller.start("deploy.yml")
    hold.await_reached(playbook)
    kill(playbook)
    hold.release()
    host.sh("while pgrep -x rsync; do sleep 0.1; done")
    assert 0 < int(host.sh("cat /opt/dflash/incoming/*/* | wc -c")) < 3_000_000
    scene.damage_transfers(1)

    scene.deploys_again().says(f"Sent {name} from the controller")

    assert host.sh("find /opt/dflash -size +2500k -not -name reserve -not -name agent.pyz") == ""
    assert controller.deploy().succeeded().changed == 0
    controller.run("remove.yml").succeeded()
    assert host.image_id(name) == ""
