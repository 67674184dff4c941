"""What clients see of a deploy, and what it costs the controller. Lab hosts, with stand-in engines."""

import contextlib
import itertools
import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import all_processes
from benchmarks.rows import row
from tests.support.balancers import haproxy_command, under_load
from tests.support.fleet import serving_fleet
from tests.support.gpus import STANDINS
from tests.support.lab import CONTROLLER, SCRIPT

RUNS = 3
_BACK_TO_SGLANG = "systemctl stop vllm; systemctl enable --now sglang"


@contextlib.contextmanager
def fleet(count):
    with tempfile.TemporaryDirectory() as name, serving_fleet(count, Path(name)) as (hosts, controller):
        drafter = Path(name, "plain")
        drafter.mkdir()
        shutil.copy(controller.group["dflash_drafter"], drafter)
        (drafter / "config.json").write_text("{}")
        drafter.chmod(0o755)
        controller.group["plain_drafter"] = drafter
        yield hosts, controller


def outage(host, switch, engine):
    """Return the seconds from the old server's last answer to the new one's first."""
    with tempfile.NamedTemporaryFile("w+") as log:

        def answers():
            lines = map(str.split, Path(log.name).read_text().rpartition("\n")[0].splitlines())
            return [(float(when), who) for when, who in lines if who != "-"]

        with host.lab.running([sys.executable, STANDINS / "poll.py", "http://10.77.0.1:30000"], stdout=log):
            assert wait_until(answers, 30)
            switch()
            assert wait_until(lambda: answers()[-1][1] == engine, 60)
        return next(after[0] - before[0] for before, after in itertools.pairwise(answers()) if before[1] != after[1])


def outages():
    times = {name: [] for name in ("plain", "script", "script back", "deploy", "rollback")}
    with fleet(1) as ([host], controller):
        for _ in range(RUNS):
            for name, switch, engine in [
                ("plain", lambda: controller.run("benchmarks/plain.yml").succeeded(), "vllm"),
                ("script back", lambda: host.sh("systemctl stop vllm; systemctl start sglang"), "sglang"),
                ("script", lambda: host.sh("systemctl stop sglang; systemctl start vllm"), "vllm"),
                (None, lambda: host.sh(_BACK_TO_SGLANG), "sglang"),
                ("deploy", lambda: controller.deploy().succeeded(), "vllm"),
                ("rollback", lambda: controller.rollback().succeeded(), "sglang"),
            ]:
                times.get(name, []).append(outage(host, switch, engine))
    median = {name: statistics.median(each) for name, each in times.items()}
    return [
        row("Outage of a deploy, s", median["deploy"], median["script"], "a script that stops and starts", most_more=2),
        row("Outage of a rollback, s", median["rollback"], median["script back"], "the same script", most_more=2),
        row("Outage of a deploy, s", median["deploy"], median["plain"], "the plain playbook"),
    ]


def failed_requests():
    with fleet(4) as (hosts, controller):
        lab = hosts[0].lab
        servers = {host.name: f"{lab.address(host.name)}:30000" for host in hosts}
        haproxy = haproxy_command(controller.folder, f"{CONTROLLER}:8080", f"{CONTROLLER}:9999", servers)

        def load_during(playbook, **variables):
            time.sleep(5)
            with under_load(f"http://{CONTROLLER}:8080", [SCRIPT, "run"], lab.variables) as load:
                controller.run(playbook, **variables).succeeded()
            return load

        with lab.running(haproxy):
            plain = load_during("benchmarks/plain.yml")
            for host in hosts:
                host.sh(_BACK_TO_SGLANG)
                host.await_engine("sglang")
            ours = load_during("deploy.yml", dflash_balancers=[f"haproxy://{CONTROLLER}:9999"])
    what = f"Failed requests while 4 hosts roll behind HAProxy ({ours['answered']} were answered)"
    return [row(what, len(ours["failed"]), len(plain["failed"]), "the plain playbook", most=0)]


def seconds(run):
    began = time.monotonic()
    run().succeeded()
    return time.monotonic() - began


def unchanged_deploy():
    with fleet(1) as (_, controller):
        pings = {count: controller.folder / f"ping{count}.yml" for count in (1, 11)}
        for count, path in pings.items():
            path.write_text(
                json.dumps([{"hosts": "gpu_hosts", "gather_facts": False, "tasks": [{"ping": {}}] * count}])
            )
        controller.deploy().succeeded()
        playbooks = ("deploy.yml", *pings.values())
        runs = [[seconds(lambda each=each: controller.run(each)) for each in playbooks] for _ in range(RUNS)]
        ours, one, eleven = map(statistics.median, zip(*runs, strict=True))
    what = "A deploy that changes nothing, s"
    task = (eleven - one) / 10
    return [
        row(what, ours, one, "a playbook of one `ping` task", most_times=20),
        row("The same less Ansible's start, s", ours - (one - task), task, "one more `ping` task", most_times=12),
    ]


def fleet_cost(count):
    """Return the seconds for each host, and the most memory that any one fork had, in MB."""
    with fleet(count) as (_, controller):
        began, peak = time.monotonic(), 0
        with tempfile.TemporaryFile("w+") as output:
            playbook = controller.start("deploy.yml", output=output)
            while playbook.poll() is None:
                for fork in (each for each in all_processes() if each.parent == playbook.pid):
                    with contextlib.suppress(OSError, IndexError):
                        peak = max(peak, int(fork.status("VmHWM")[0]))
                time.sleep(0.5)
            output.seek(0)
            assert playbook.returncode == 0, output.read()
        return (time.monotonic() - began) / count, peak / 1000


def scale():
    (few_seconds, few_mb), (many_seconds, many_mb) = fleet_cost(4), fleet_cost(40)
    return [
        row("Time for each of 40 hosts, s", many_seconds, few_seconds, "the same of 4 hosts", most_times=1),
        row("Memory of a fork with 40 hosts, MB", many_mb, few_mb, "the same with 4 hosts", most_times=1),
    ]


PARTS = [outages, failed_requests, unchanged_deploy, scale]
