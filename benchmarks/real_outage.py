"""The outage that a client sees on real vLLM, beside that of a script which stops and starts the same command."""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from benchmarks.rows import row
from dflash_deploy._demo import assets
from tests.support import engines
from tests.support.gpus import STANDINS
from tests.support.lab import Lab
from tests.support.lab_hosts import PORT, LabHost
from tests.support.tiny import START_TIMEOUT, shares, tiny_controller

RUNS = 3


def outage(host, switch):
    """Return the longest time between two answers, from before the switch until it has been made good."""
    with tempfile.NamedTemporaryFile("w+") as log:

        def polls():
            return list(map(str.split, Path(log.name).read_text().rpartition("\n")[0].splitlines()))

        def answers():
            return [float(when) for when, who in polls() if who != "-"]

        url = f"http://{host.lab.address(host.name)}:{PORT}"
        with host.lab.running([sys.executable, STANDINS / "poll.py", url], stdout=log):
            assert wait_until(answers, START_TIMEOUT)
            switch()
            switched_at = time.time()
            assert wait_until(lambda: answers()[-1] > switched_at, START_TIMEOUT, interval=1)
        last_failure = max(float(when) for when, who in polls() if who == "-")
        assert answers()[-1] > last_failure
        return max(after - before for before, after in itertools.pairwise(answers()))


def real_outages():
    runtime, model = engines.vllm_runtime(), assets.target_model()
    drafter = assets.trained_drafter(runtime.python, model)
    with tempfile.TemporaryDirectory() as folder, Lab().up(1, shares(runtime)) as lab:
        host = LabHost(lab)
        host.sh("install -d -m 1777 /var/cache/old")
        argv = [*engines.vllm_command(runtime.command, model, PORT), "--host", "0.0.0.0"]
        host.install_unit(argv, {**engines.VLLM_ENV, "HOME": "/var/cache/old"}, name="old")
        host.await_engine("vllm", START_TIMEOUT)
        controller = tiny_controller(lab, Path(folder), drafter, dflash_vllm_command=runtime.command)

        def playbook(name):
            return outage(host, lambda: controller.run(name).succeeded())

        def script(command):
            return outage(host, lambda: host.sh(command))

        def one_turn():
            deploy, restart = playbook("deploy.yml"), playbook("playbooks/restart.yml")
            restart_script = script("systemctl restart dflash-vllm-default")
            launch = Instance(Layout(lab.root(host.name) / "opt/dflash"), "default").current().launch
            controller.rollback().succeeded()
            host.write_unit(launch.argv, launch.env, "same")
            deploy_script = script("systemctl stop old; systemctl start same")
            script("systemctl stop same; systemctl start old")
            print(f"{deploy=:.1f} {deploy_script=:.1f} {restart=:.1f} {restart_script=:.1f}", file=sys.stderr)
            return deploy, deploy_script, restart, restart_script

        turns = [one_turn() for _ in range(RUNS)]
    deploy, deploy_script, restart, restart_script = map(statistics.median, zip(*turns, strict=True))
    return [
        row("Outage of a deploy on real vLLM, s", deploy, deploy_script, "a script, with warm caches", most_times=0.65),
        row("Outage of a restart on real vLLM, s", restart, restart_script, "`systemctl restart`", most_times=0.65),
    ]


PARTS = [real_outages]
