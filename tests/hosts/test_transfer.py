"""rsync with the inventory's own ssh settings."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._store.store import provisional_name
from tests.support.lab import Lab, why_unavailable
from tests.support.lab_hosts import lab_controller
from tests.support.models import drafter_shapes, write_drafter, write_sparse, write_target
from tests.support.scene import kill

pytestmark = pytest.mark.hosts


def received(host):
    return int(host.sh("cat /sys/class/net/eth0/statistics/rx_bytes"))


@pytest.mark.parametrize("lab", [2], indirect=True)
def test_port_key_jump_host_and_sudo_password(lab, controller, host, target, drafter):
    host.sh(
        "echo deploy:sesame | chpasswd; echo 'deploy ALL=(ALL) ALL' > /etc/sudoers.d/deploy;"
        "printf 'Port 22\\nPort 2222\\nDenyUsers deploy@10.77.0.254\\n' > /etc/ssh/sshd_config.d/jump.conf;"
        "systemctl restart ssh"
    )
    jump = f"ssh -F {lab.ssh_config} -W %h:%p h2"
    options = f"-o UserKnownHostsFile={lab.known_hosts} -o HostKeyAlias=h1 -o 'ProxyCommand={jump}'"
    controller.hosts = {"h1": {**lab.connection("h1"), "ansible_ssh_common_args": options}}
    controller.group.update(
        ansible_port=2222, ansible_private_key_file=lab.key, ansible_become_password="sesame", dflash_target=target
    )

    controller.deploy("--tags", "weights").succeeded()

    checksum = hashlib.sha256(drafter.read_bytes()).hexdigest()
    blob = f"/opt/dflash/blobs/{checksum}"
    assert host.sh(f"sha256sum < {blob}; stat -c %U:%a {blob}").split() == [checksum, "-", "root:644"]
    assert host.sh("cat /opt/dflash/models/*/config.json") == (target / "config.json").read_text()


@pytest.mark.slow
def test_a_copy_resumes_and_a_corrupt_one_is_sent_again(controller, host, tmp_path):
    drafter = write_drafter(tmp_path / "large.safetensors", mlp=40_000)
    size, checksum = drafter.stat().st_size, hashlib.sha256(drafter.read_bytes()).hexdigest()
    controller.group.update(dflash_drafter=drafter, dflash_target="/srv/target", dflash_target_remote_src=True)
    blob, partial = f"/opt/dflash/blobs/{checksum}", f"/opt/dflash/incoming/{host.sh('id -u deploy')}/{checksum}"

    host.sh(f"mkdir -p $(dirname {partial}); head -c 1000000 /dev/urandom > {partial}; chown deploy {partial}")
    controller.deploy("--tags", "weights").succeeded()
    assert host.sh(f"sha256sum < {blob}").split()[0] == checksum

    host.sh(f"head -c {size * 9 // 10} {blob} > {partial}; chown deploy {partial}; rm {blob}")
    before = received(host)
    controller.deploy("--tags", "weights").succeeded()
    assert received(host) - before < size / 2
    assert host.sh(f"sha256sum < {blob}").split()[0] == checksum


@pytest.mark.slow
def test_a_large_file_that_was_sent_before_its_checksum_was_known_resumes_and_is_sent_once(
    lab, controller, host, target
):
    shard = write_sparse(target / "model.safetensors", drafter_shapes(mlp=400_000))
    size, checksum = shard.stat().st_size, hashlib.sha256(shard.read_bytes()).hexdigest()
    controller.group.update(dflash_target=target)
    lab.limit("100mbit", "h1")
    playbook = controller.start("deploy.yml", "--tags", "weights")
    partial = lab.root("h1") / f"opt/dflash/incoming/{host.sh('id -u deploy')}/{provisional_name(shard)}"
    assert wait_until(lambda: partial.exists() and partial.stat().st_size > size / 2, 300)
    kill(playbook)
    assert wait_until(lambda: not host.sh("pgrep rsync", check=False), 60)
    lab.limit("1gbit", "h1")

    for most in (0.6, 0.1):
        before = received(host)
        controller.deploy("--tags", "weights").succeeded()
        assert received(host) - before < most * size
        shutil.rmtree(controller.env["XDG_CACHE_HOME"])

    blob = f"/opt/dflash/blobs/{checksum}"
    assert host.sh(f"sha256sum < {blob}; stat -c %U:%a {blob}").split() == [checksum, "-", "root:644"]
    assert host.sh("find /opt/dflash/incoming -type f") == ""


def test_an_unknown_host_key_stops_the_run(lab, controller, host, tmp_path):
    options = f"-o UserKnownHostsFile={tmp_path / 'empty'} -o BatchMode=yes -i {lab.key}"
    controller.hosts["h1"]["ansible_ssh_common_args"] = options
    controller.deploy().failed("Host key verification failed")
    assert host.sh("ls /opt") == ""


@pytest.mark.slow
def test_a_shared_read_only_mount_is_used_in_place_and_read_once(tmp_path):
    if reason := why_unavailable():
        pytest.skip(reason)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, Lab().up(1, [name]) as lab:
        drafter, target = (
            write_drafter(Path(name, "drafter.safetensors"), mlp=40_000),
            write_target(Path(name, "target")),
        )
        in_place = {"dflash_drafter_remote_src": True, "dflash_target_remote_src": True, "dflash_device": "cpu"}
        controller = lab_controller(lab, tmp_path, dflash_drafter=drafter, dflash_target=target, **in_place)
        assert "Read-only" in lab.ssh("h1", f"touch {name}/new", check=False).stderr

        assert pages_read_by_a_deploy(controller, drafter) > 0.9
        assert pages_read_by_a_deploy(controller, drafter) < 0.1
        assert lab.ssh("h1", "find /opt/dflash -size +100k").stdout == ""


@pytest.mark.slow
def test_a_file_that_was_sent_is_not_read_again(controller, host, tmp_path):
    drafter = write_drafter(tmp_path / "large.safetensors", mlp=40_000)
    controller.group.update(dflash_drafter=drafter, dflash_target="/srv/target", dflash_target_remote_src=True)
    assert pages_read_by_a_deploy(controller, drafter) > 0.9
    assert pages_read_by_a_deploy(controller, drafter) < 0.1
    assert pages_read_by_a_deploy(controller, next(host.lab.root("h1").glob("opt/dflash/blobs/*"))) < 0.1


def pages_read_by_a_deploy(controller, file):
    """Return the share of a file that a run brings back into the page cache, which lab hosts share with us."""
    with file.open("rb") as opened:
        os.fsync(opened)
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    controller.deploy("--tags", "weights").succeeded()
    cached = subprocess.run(["fincore", "-nbo", "RES", file], capture_output=True, text=True, check=True).stdout
    return int(cached) / file.stat().st_size


@pytest.mark.slow
def test_a_large_drafter_that_is_unsound_is_not_admitted(controller, host, tmp_path):
    """From 512 MiB the scan runs beside the copy."""
    drafter = write_sparse(tmp_path / "holes.safetensors", drafter_shapes(mlp=1_500_000))
    controller.group.update(dflash_drafter=drafter, dflash_target="/srv/target", dflash_target_remote_src=True)
    controller.deploy("--tags", "weights").failed("is zero-filled")
    assert host.sh("find /opt/dflash -path '*/dflash/blobs/*' -o -path '*/dflash/models/*'") == ""
