"""Weights that spread from peer to peer."""

import hashlib
import os
import shutil
import signal

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.lab_hosts import lab_controller
from tests.support.models import write_drafter
from tests.support.playbooks import finish
from tests.support.scene import kill

pytestmark = pytest.mark.hosts

WEIGHTS = ("--tags", "weights")
# Anything of a relay's: ports but sshd's own, keys, programs, and unchecked bytes.
TRACES = (
    "ss -Hltn 'sport != 22'; find /dev/shm /tmp -name 'dflas[h]-*'; find /opt -name landing;"
    "ps -eo args | grep -E 'dflash[-_]|[r]sync' | cut -c1-100"
)
SSH_FILES = "find /etc/ssh /root/.ssh /home/*/.ssh -type f -exec sha256sum {} + 2>/dev/null | sort"


def hosts(count):
    return pytest.mark.parametrize("lab", [count], indirect=True)


def checksum(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class Fleet:
    """Hosts with a target in place, and a drafter of 30 MB for them, which dwarfs the modules that Ansible sends."""

    def __init__(self, lab, folder, target):
        self.lab, self.drafter = lab, write_drafter(folder / "large.safetensors", mlp=40_000)
        self.checksum, self.size = checksum(self.drafter), self.drafter.stat().st_size
        self.roots = {host: lab.root(host) for host in lab.hosts}
        for root in self.roots.values():
            shutil.copytree(target, root / "srv/target")
        settings = {"dflash_target": "/srv/target", "dflash_target_remote_src": True, "dflash_device": "cpu"}
        self.controller = lab_controller(
            lab, folder, dflash_drafter=self.drafter, dflash_weights_from_peers=True, **settings
        )
        lab.limit("1gbit", "controller")

    def deploy(self, *flags, **variables):
        """Return the run, and how many drafters' worth the controller sent."""
        before = self.lab.sent_by_controller()
        run = self.controller.deploy(*WEIGHTS, *flags, **variables)
        return run, (self.lab.sent_by_controller() - before) / self.size

    def start_slowly(self):
        """Return a playbook once the last host has a third of the drafter, and the first has not all of it."""
        self.lab.limit("8mbit", "h1")
        playbook = self.controller.start("deploy.yml", *WEIGHTS)
        wait_until(lambda: self.arrived(self.lab.hosts[-1]) > self.size / 3 or playbook.poll() is not None, 300)
        assert playbook.poll() is None, finish(playbook).output
        assert 0 < self.arrived(self.lab.hosts[-1]) <= self.arrived("h1") < self.size
        return playbook

    def arrived(self, host):
        return sum(path.stat().st_size for path in self.roots[host].glob(f"opt/dflash/incoming/*/{self.checksum}"))

    def blobs(self, host, root="opt/dflash"):
        return {checksum(path) for path in self.roots[host].glob(f"{root}/blobs/*")}

    def all_have_it(self):
        return all(self.blobs(host) == {self.checksum} for host in self.lab.hosts)

    def traces(self):
        return "".join(self.lab.ssh(host, TRACES).stdout for host in self.lab.hosts)


@pytest.fixture
def fleet(lab, tmp_path, target):
    return Fleet(lab, tmp_path, target)


@hosts(3)
def test_a_file_leaves_the_controller_once_whatever_the_user_and_the_forks(lab, fleet):
    fleet.controller.hosts["h1"]["ansible_user"] = "root"
    fleet.controller.hosts["h2"].update(ansible_become=False, dflash_root="~/it's 100% mine")
    before = [lab.ssh(host, SSH_FILES).stdout for host in lab.hosts]

    run, sent = fleet.deploy("--forks", "2")

    assert "WARNING" not in run.succeeded().output
    assert 1 < sent < 1.5
    stored = [fleet.blobs("h1"), fleet.blobs("h2", "home/deploy/it's 100% mine"), fleet.blobs("h3")]
    assert stored == [{fleet.checksum}] * 3
    assert fleet.traces() == ""
    assert [lab.ssh(host, SSH_FILES).stdout for host in lab.hosts] == before


@pytest.mark.slow
@hosts(3)
def test_check_mode_a_limit_and_hosts_that_have_the_file(fleet):
    assert fleet.deploy("--check")[0].succeeded().changed == 3
    assert [os.listdir(root / "opt") for root in fleet.roots.values()] == [[], [], []]

    fleet.deploy("--limit", "h3")[0].succeeded()
    assert [os.listdir(root / "opt") for root in fleet.roots.values()] == [[], [], ["dflash"]]

    run, sent = fleet.deploy()
    assert run.succeeded().changed
    assert sent < 0.5
    assert fleet.all_have_it()
    assert fleet.deploy()[0].succeeded().changed == 0


@pytest.mark.slow
@hosts(3)
def test_each_host_gets_only_its_own_files(fleet, tmp_path, target):
    other = write_drafter(tmp_path / "other.safetensors", seed=1, mlp=40_000)
    (target / "empty.txt").touch()
    sent_target = {"dflash_target": target, "dflash_target_remote_src": False}
    fleet.controller.hosts["h2"].update(dflash_drafter=other, **sent_target)
    fleet.controller.hosts["h3"].update(sent_target)

    run, sent = fleet.deploy()

    assert "WARNING" not in run.succeeded().output
    # Two drafters cross the link once each. A run with nothing to send shows what the modules themselves take.
    assert 1.9 < sent - fleet.deploy()[1] < 2.5
    of_target = set(map(checksum, target.iterdir()))
    assert [fleet.blobs(host) for host in fleet.roots] == [
        {fleet.checksum},
        {checksum(other), *of_target},
        {fleet.checksum, *of_target},
    ]


@pytest.mark.slow
@hosts(3)
def test_a_corrupt_peer_poisons_nobody(lab, fleet):
    fleet.deploy("--limit", "h1")[0].succeeded()
    lab.ssh("h1", f"echo rot | dd of=/opt/dflash/blobs/{fleet.checksum} bs=1 seek={fleet.size // 2} conv=notrunc")

    run, sent = fleet.deploy()

    run.succeeded().says("h2 could not copy from h1: it sent a piece with the wrong SHA-256")
    assert "h3 could not" not in run.output
    assert sent < 1
    assert [fleet.blobs("h2"), fleet.blobs("h3")] == [{fleet.checksum}] * 2


@pytest.mark.slow
@hosts(3)
def test_peers_that_cannot_reach_each_other_turn_to_the_controller(lab, fleet):
    for host in lab.hosts:
        lab.run(["ip", "link", "set", host, "type", "bridge_slave", "isolated", "on"], check=True)
    fleet.deploy()[0].succeeded().says("h2 could not copy from h1", "h3 could not copy from h1")
    assert fleet.all_have_it()
    assert fleet.traces() == ""


@pytest.mark.slow
@hosts(3)
def test_a_peer_that_is_cut_off_is_passed_over_and_closes_by_itself(lab, fleet):
    playbook = fleet.start_slowly()
    assert len(list(fleet.roots["h2"].glob("dev/shm/dflash-*/key"))) == 1
    lab.cut("h2")
    lab.limit("1gbit", "h1")

    finish(playbook).failed("h2 takes no part in copying between peers")

    assert [fleet.blobs("h1"), fleet.blobs("h3")] == [{fleet.checksum}] * 2
    assert wait_until(lambda: not list(fleet.roots["h2"].glob("dev/shm/*")), 60)
    # Read from its own /proc, since mending the link would tell it that the controller has hung up.
    listening = [line.split()[1] for line in (fleet.roots["h2"] / "proc/1/net/tcp").open() if line.split()[3] == "0A"]
    assert listening == ["00000000:0016"]


@pytest.mark.slow
@hosts(5)
def test_a_host_stores_its_file_while_a_slow_one_is_still_receiving(lab, fleet):
    lab.limit("2mbit", "h5")
    playbook = fleet.controller.start("deploy.yml", *WEIGHTS)

    # The worker of one host directs the others, and so stores its own file last.
    assert wait_until(
        lambda: any(fleet.roots[host].joinpath(f"opt/dflash/blobs/{fleet.checksum}").exists() for host in ("h1", "h2")),
        300,
    )
    assert fleet.arrived("h5") < fleet.size
    assert [fleet.arrived(host) for host in ("h3", "h4")] == [fleet.size] * 2

    lab.limit("1gbit", "h5")
    assert "WARNING" not in finish(playbook).succeeded().output
    assert fleet.all_have_it()
    assert fleet.traces() == ""


def kill_the_playbook_alone(playbook):
    os.kill(playbook.pid, signal.SIGKILL)
    playbook.wait()


@pytest.mark.slow
@hosts(2)
@pytest.mark.parametrize("end", [kill, kill_the_playbook_alone])
def test_nothing_outlives_a_killed_controller_and_the_copy_resumes(lab, fleet, end):
    playbook = fleet.start_slowly()
    assert "dflash-" in fleet.traces()

    end(playbook)

    assert wait_until(lambda: fleet.traces() == "", 60, interval=1), fleet.traces()
    assert fleet.arrived("h1") < fleet.size
    lab.limit("1gbit", "h1")
    run, sent = fleet.deploy()
    run.succeeded()
    assert sent < 0.85
    assert fleet.all_have_it()


@pytest.mark.slow
@hosts(2)
def test_a_peer_may_only_read_the_files_of_the_run(lab, fleet):
    playbook = fleet.start_slowly()
    lab.ssh("deploy@h1", "echo private > /opt/dflash/incoming/$(id -u)/another")
    ssh = "ssh -S $(ls /dev/shm/dflash-*/*.socket)"

    def succeeds(command):
        return lab.ssh("deploy@h2", command, check=False).returncode == 0

    assert succeeds(f'rsync -e "{ssh}" --list-only peer::inbox/{fleet.checksum}')
    assert not succeeds(f'rsync -e "{ssh}" peer::inbox/another .')
    assert not succeeds(f'rsync -e "{ssh}" /etc/hostname peer::inbox/{fleet.checksum}')
    assert not succeeds(f"{ssh} peer touch /tmp/touched")
    assert not (fleet.roots["h1"] / "tmp/touched").exists()
    lab.limit("1gbit", "h1")
    finish(playbook).succeeded()


@pytest.mark.slow
@hosts(8)
def test_the_plan_suggests_peers_to_a_large_fleet(fleet):
    advice = "set dflash_weights_from_peers: true"
    fleet.deploy("--check", dflash_weights_from_peers=False)[0].succeeded().says(advice)
    assert advice not in fleet.deploy("--check", "--limit", "h1,h2", dflash_weights_from_peers=False)[0].output
