"""rsync with the inventory's own ssh settings."""

import hashlib

import pytest

from tests.support.models import write_drafter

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


def test_an_unknown_host_key_stops_the_run(lab, controller, host, tmp_path):
    options = f"-o UserKnownHostsFile={tmp_path / 'empty'} -o BatchMode=yes -i {lab.key}"
    controller.hosts["h1"]["ansible_ssh_common_args"] = options
    controller.deploy().failed("Host key verification failed")
    assert host.sh("ls /opt") == ""
