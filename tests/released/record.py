"""Record what a commit writes on a host, and what it offers. As root: python -m tests.released.record COMMIT

Release ids hash paths and environments, so all runs on a lab host, in neutral folders, and nothing is edited after.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.balancers import haproxy_command
from tests.support.command import command, finish, start
from tests.support.fleet import serving_fleet
from tests.support.gpus import STANDINS, Gpus
from tests.support.holds import Hold
from tests.support.lab import Lab
from tests.support.lab_hosts import PORT, LabHost, lab_controller
from tests.support.models import write_drafter, write_target
from tests.support.released import (
    RECORDED,
    commands_without_a_host,
    init_arguments,
    key_paths,
    running_from,
    surface_of,
    tree_of,
)

# Each is an instance of its own, with a GPU and a port.
KINDS = ["unit", "process", "tmux", "program", "container"]
KEPT = [
    *(f"opt/dflash/instances/*/{name}" for name in ("state.json", "history.jsonl", "out-of-service.json")),
    "opt/dflash/instances/unit/fingerprints.json",
    "opt/dflash/instances/*/releases/*.json",
    "opt/dflash/drafters/*/config.json",
    "etc/systemd/system/dflash-vllm-unit.service",
]
NAMELESS = ["env", "LOGNAME=operator", "unshare", "--uts", "sh", "-c", 'hostname controller && exec "$@"', "sh"]


def start_servers(host):
    def server(kind):
        index = KINDS.index(kind)
        flags = f"--model-path /srv/target --served-model-name chat --context-length 2048 --port {PORT + index}"
        return f"/usr/bin/python3 -m sglang.launch_server {flags}", f"CUDA_VISIBLE_DEVICES={index}"

    def as_operator(line):
        host.lab.ssh("deploy@h1", f"cd /srv; env -i HOME=$HOME PATH=/usr/bin:/bin PYTHONPATH=/srv/standins {line}")

    argv, gpu = server("unit")
    env = {"PYTHONPATH": "/srv/standins", "HF_TOKEN": "hf_example", **dict([gpu.split("=")])}
    host.install_unit([*argv.split(), "--api-key", "sk-example"], env)
    argv, gpu = server("process")
    as_operator(f"{gpu} nohup {argv} > ~/sglang.log 2>&1 < /dev/null &")
    argv, gpu = server("tmux")
    host.sh("cat > /srv/run.sh; chmod 755 /srv/run.sh", input=f"#!/bin/bash\nwhile true; do {argv}; sleep 1; done\n")
    as_operator(f"{gpu} tmux new-session -d -s llm /srv/run.sh")
    argv, gpu = server("program")
    program = f"[program:sglang]\ncommand={argv}\nuser=llm\nenvironment=PYTHONPATH=/srv/standins,{gpu}\n"
    host.sh("cat > /etc/supervisor/conf.d/sglang.conf; supervisorctl update", input=program)
    argv, gpu = server("container")
    host.sh(f"docker run -d --name llm --restart unless-stopped -e PYTHONPATH=/srv/standins -e {gpu} image {argv}")
    for index in range(len(KINDS)):
        host.sh(f"until ss -Hltn 'sport = {PORT + index}' | grep -q .; do sleep 0.2; done")


def record_host(tree, folder, output):
    lab = Lab()
    lab.variables["LAB_PACKAGES"] = "haproxy,supervisor,tmux"
    with lab.up(1, [STANDINS]):
        host, root = LabHost(lab), lab.root("h1")
        Gpus(count=len(KINDS)).install(lab, "h1")
        shutil.copytree(tree / "tests/standins", root / "srv/standins")
        shutil.copytree(write_target(folder / "target"), root / "srv/target")
        host.sh("ln -s /srv/standins/docker.py /usr/local/bin/docker")
        start_servers(host)
        haproxy_command(root / "srv", "127.0.0.1:8080", "/run/llm.sock", {"h1": f"127.0.0.1:{PORT + 4}"})
        host.sh("haproxy -D -f /srv/haproxy.cfg")
        drafter = write_drafter(folder / "drafter.safetensors")
        group = {"dflash_drafter": drafter, "dflash_vllm_command": "/srv/standins/bin/vllm"}
        controller = running_from(tree, lab_controller(lab, folder, **group))
        controller.prefix = [*controller.prefix, *NAMELESS]

        def on(kind, **values):
            values = {"instance": kind, "replace": str(PORT + KINDS.index(kind)), **values}
            return ["--json", "-e", json.dumps({f"dflash_{name}": value for name, value in values.items()})]

        assert command(controller, "deploy", *on("unit")).json["ok"]
        assert command(controller, "deploy", *on("unit", vllm_env={"STANDIN_FAULT": "accept-nothing"})).status == 1
        assert command(controller, "deploy", *on("unit", vllm_args={"max-num-seqs": 8})).json["ok"]
        assert command(controller, "deploy", *on("process", service_manager="supervisord")).json["ok"]
        assert command(controller, "deploy", *on("tmux")).json["ok"]
        assert command(controller, "rollback", *on("tmux")).json["ok"]
        assert command(controller, "deploy", *on("program")).json["ok"]

        hold = Hold(root / "var/lib/standin-gpus", "vllm-load")
        balancing = {"balancers": ["haproxy:///run/llm.sock"], "balancer_backend": "h1", "take_out_last": True}
        hooks = {"take_out": ["true", "out"], "put_back": ["true", "back"]}
        deploy = start(controller, "deploy", *on("container", balancer_hooks=hooks, **balancing))
        hold.await_reached(deploy)
        state = root / "opt/dflash/instances/container/state.json"
        assert wait_until(lambda: json.loads(state.read_text())["pending"]["new_server"], 30)
        shutil.rmtree(output, ignore_errors=True)
        for path in (path for pattern in KEPT for path in root.glob(pattern)):
            (output / path.relative_to(root)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, output / path.relative_to(root))
        hold.release()
        assert finish(deploy).json["ok"]


def json_keys(tree, folder):
    """Take the steps of test_upgrade.py."""
    with serving_fleet(1, folder) as (_, today):
        controller = running_from(tree, today)
        steps = ["deploy", "status", "verify", "logs", "history", "plan", "deploy unchanged", "rollback"]
        said = {name: command(controller, name.split()[0], "--json") for name in steps}
        assert command(controller, "deploy").status == 0
        said["remove"] = command(controller, "remove", "--json")
        said["init"] = command(controller, "init", "--json", *init_arguments(controller))
        for name, arguments in commands_without_a_host(folder).items():
            said[name] = command(controller, name, "--json", *arguments)
    return {name: sorted(key_paths(each.json)) for name, each in said.items()}


if __name__ == "__main__":
    (commit,) = sys.argv[1:]
    tree, output = tree_of(commit), RECORDED.with_name(commit)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        record_host(tree, Path(first), output / "host")
        (output / "json-keys.json").write_text(json.dumps(json_keys(tree, Path(second)), indent=1) + "\n")
    (output / "surface.txt").write_text(surface_of(tree))
