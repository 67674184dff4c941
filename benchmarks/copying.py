"""How fast weights reach lab hosts, each figure beside its baseline."""

import contextlib
import os
import shutil
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._relay.peer_server import CIPHER
from benchmarks import swarm
from benchmarks.rows import row
from tests.support.lab import Lab
from tests.support.lab_hosts import lab_controller
from tests.support.models import write_drafter, write_target

# Each step of the MLP's width adds this much to write_drafter's file.
BYTES_PER_WIDTH = 2 * 3 * 32 * 4
RUNS = 3
RATE = "100mbit"
MODULE_UTILS = Path(__file__).resolve().parents[1] / "module_utils"


@contextlib.contextmanager
def fleet(count, mib, shares=()):
    """Yield hosts that have their target already, and a controller with a drafter of this size."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        drafter = write_drafter(folder / "drafter.safetensors", mlp=(mib << 20) // BYTES_PER_WIDTH)
        target = write_target(folder / "target")
        with Lab().up(count, [MODULE_UTILS, *shares]) as lab:
            for host in lab.hosts:
                shutil.copytree(target, lab.root(host) / "srv/target")
            settings = {"dflash_target": "/srv/target", "dflash_target_remote_src": True, "dflash_device": "cpu"}
            yield lab, lab_controller(lab, folder, dflash_drafter=drafter, **settings)


def start_afresh(lab, controller):
    shutil.rmtree(controller.env["XDG_CACHE_HOME"], ignore_errors=True)
    for host in lab.hosts:
        shutil.rmtree(lab.root(host) / "opt/dflash", ignore_errors=True)
        (lab.root(host) / "srv/baseline").unlink(missing_ok=True)
    os.sync()


def busy_seconds():
    """Return for how long the average core has been at work, for the controller and all the hosts."""
    user, nice, system, _, _, irq, softirq, steal = map(int, Path("/proc/stat").read_text().split()[1:9])
    return (user + nice + system + irq + softirq + steal) / os.sysconf("SC_CLK_TCK") / os.cpu_count()


def time_playbook(lab, controller, count, **settings):
    start_afresh(lab, controller)
    began = time.monotonic()
    run = controller.deploy("--tags", "weights", "--limit", ",".join(lab.hosts[:count]), **settings).succeeded()
    seconds = time.monotonic() - began
    assert "controller." not in run.output, f"A host fell back to the controller:\n{run.output}"
    return seconds


def one_host():
    with fleet(1, 2048) as (lab, controller):
        drafter, ssh = controller.group["dflash_drafter"], ["ssh", "-F", str(lab.ssh_config)]

        def rsync(*options):
            start_afresh(lab, controller)
            began = time.monotonic()
            lab.run(["rsync", "-a", "-e", " ".join([*ssh, *options]), drafter, "h1:/srv/baseline"], check=True)
            return time.monotonic() - began

        def copy_alone():
            start_afresh(lab, controller)
            command = [sys.executable, "-m", "benchmarks.copy_alone", drafter, *ssh, "deploy@h1"]
            return float(lab.run(command, env=controller.env, check=True).stdout)

        runs = [(rsync(), rsync("-c", CIPHER), copy_alone(), time_playbook(lab, controller, 1)) for _ in range(RUNS)]
    baseline, unchecked, copy, playbook = map(statistics.median, zip(*runs, strict=True))
    return [
        row("2 GiB to one host, copy and both checksums, s", copy, baseline, "`rsync -a`", most_times=1),
        row("The same as a whole playbook, cold cache, s", playbook, baseline, "`rsync -a`", most_times=1),
        row("`rsync -a` with our cipher, and neither checksum, s", unchecked, baseline, "`rsync -a`"),
    ]


def from_peers():
    targets = {8: 2, 16: 1.6}
    with fleet(max(targets), 256) as (lab, controller):
        lab.limit(RATE, "controller", *lab.hosts)
        seconds = {}
        for count in (1, *targets):
            start_afresh(lab, controller)
            before = busy_seconds()
            seconds[count] = time_playbook(lab, controller, count, dflash_weights_from_peers=True)
            busy = busy_seconds() - before
        tiny = write_drafter(controller.folder / "tiny.safetensors")
        no_copy = time_playbook(lab, controller, count, dflash_weights_from_peers=True, dflash_drafter=tiny)
    copies = [
        row(
            f"256 MiB to {count} hosts from peers at 100 Mbit/s, s",
            seconds[count],
            seconds[1],
            "one host",
            most_times=most,
        )
        for count, most in targets.items()
    ]
    return [
        *copies,
        row(f"Time that each core was busy with {count} hosts, s", busy, seconds[count], "the whole run"),
        row(f"A tiny file to {count} hosts, s", no_copy, seconds[count], "256 MiB"),
    ]


def chain_seconds(lab, controller):
    """Time the copy alone: from the first relay's start until every host has the whole file."""
    size, roots = controller.group["dflash_drafter"].stat().st_size, list(map(lab.root, lab.hosts))

    def lengths():
        with contextlib.suppress(FileNotFoundError):
            places = [file for root in roots for file in root.glob("opt/dflash/[bi]*/**/" + "[0-9a-f]" * 64)]
            return [file.stat().st_size for file in places]
        return []

    with ThreadPoolExecutor(1) as pool:
        playbook = pool.submit(time_playbook, lab, controller, len(lab.hosts), dflash_weights_from_peers=True)
        assert wait_until(lengths, 600, interval=0.2)
        began = time.monotonic()
        assert wait_until(lambda: lengths().count(size) == len(roots), 600, interval=0.2)
        seconds = time.monotonic() - began
        playbook.result()
    return seconds


def against_a_swarm():
    if not shutil.which("aria2c"):
        print("The part against_a_swarm is skipped: it needs aria2c.", file=sys.stderr)
        return []
    with tempfile.TemporaryDirectory(dir="/var/tmp") as shared, fleet(8, 256, [shared]) as (lab, controller):
        swarm.pack_aria2(Path(shared))
        lab.limit(RATE, "controller", *lab.hosts)
        chain = chain_seconds(lab, controller)
        torrent = swarm.seconds_to_spread(lab, lab.hosts, controller.group["dflash_drafter"], Path(shared))
    return [row("256 MiB to 8 hosts at 100 Mbit/s, the copy alone, s", chain, torrent, "BitTorrent with aria2")]


PARTS = [one_host, from_peers, against_a_swarm]
