"""Units of every shape, and what must last through a reboot. Each step has a bare environment, like the guard."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import libraries
from tests.support.containers import ContainerHost, container_lab
from tests.support.gpus import STANDINS
from tests.support.lab import Lab, why_unavailable
from tests.support.lab_hosts import PORT, LabHost
from tests.support.models import write_target
from tests.support.steps import settings_from

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

REPOSITORY = Path(__file__).resolve().parents[2]
SHARES = [REPOSITORY / name for name in ("collections", "module_utils", "tests")]
SGLANG = "/usr/bin/python3 -m sglang.launch_server --model-path /srv/target"
ENV = f"PYTHONPATH={STANDINS}"
UNIT_FILES = "find /etc/systemd/system /home/deploy/.config -printf '%p %l\\n' 2>/dev/null | sort"


class Host(LabHost):
    def step(self, step, *release, port=PORT, user="root"):
        settings = json.dumps(asdict(settings_from(device="cpu", replace=port)[0]))
        python = ["env", "-i", "PATH=/usr/local/bin:/usr/bin", f"PYTHONPATH={SHARES[0]}", "python3"]
        command = shlex.join([*python, f"{REPOSITORY}/tests/support/adoption_on_host.py", step, settings, *release])
        return json.loads(self.lab.ssh(f"{user}@h1", command, input=json.dumps(libraries.payload())).stdout)

    def adopt(self, port=PORT, **options):
        self.await_engine("sglang", port=port)
        return self.step("adopt", port=port, **options)

    def stop(self, found, port=PORT, **options):
        assert self.step("stop", found["id"], **options) == {"processes": 0}
        assert self.engine(port) is None

    def restore(self, found, port=PORT, **options):
        assert self.step("start", found["id"], **options).get("processes")
        assert self.adopt(port, **options) == found

    def as_deploy(self, command, **options):
        return self.lab.ssh("deploy@h1", command, **options).stdout.strip()

    def enable(self, name, service):
        unit = f"[Service]\nEnvironment={ENV}\n{service}\n[Install]\nWantedBy=multi-user.target\n"
        self.sh(f"cat > /etc/systemd/system/{name}.service; systemctl enable --now --no-block {name}", input=unit)

    def engines_running(self):
        return int(self.sh("pgrep -fc '[l]aunch_server|[s]glang::'", check=False))


@pytest.fixture
def host():
    if reason := why_unavailable():
        pytest.skip(reason)
    lab = Lab()
    lab.variables["LAB_PACKAGES"] = "libpam-systemd,dbus-user-session,supervisor,tmux"
    with lab.up(1, SHARES):
        write_target(lab.root("h1") / "srv/target")
        yield Host(lab)


def test_system_units_of_every_shape_stay_stopped_and_come_back(host):
    shapes = {
        "oneshot": "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/sh -c 'nohup SERVER > /tmp/log 2>&1 &'",
        "forking": "Type=forking\nPIDFile=/run/s.pid\nExecStart=/bin/sh -c 'SERVER & echo $$! > /run/s.pid'",
        "loop": "KillMode=process\nExecStart=/bin/sh -c 'while true; do SERVER; sleep 1; done'",
        "tmux": "Type=forking\nUser=deploy\nExecStart=/usr/bin/tmux -L llm new-session -d 'SERVER'",
        "python": "Restart=always\nExecStart=/srv/launch.py SERVER",
        "dynamic": "DynamicUser=yes\nBindReadOnlyPaths=STANDINS:/mnt\nExecStart=env PYTHONPATH=/mnt SERVER",
    }
    launcher = "#!/usr/bin/python3\nimport subprocess, sys\nsubprocess.run(sys.argv[1:])\n"
    host.sh("cat > /srv/launch.py; chmod 755 /srv/launch.py", input=launcher)
    ports = dict(zip(shapes, range(PORT, PORT + len(shapes)), strict=True))
    for name, service in shapes.items():
        host.enable(
            name, service.replace("SERVER", f"{SGLANG} --port {ports[name]}").replace("STANDINS", str(STANDINS))
        )
    found = {name: host.adopt(port) for name, port in ports.items()}
    assert [each.get("name", each) for each in found.values()] == [f"SGLang ({name}.service)" for name in shapes]
    before = host.sh(UNIT_FILES)
    host.sh("mv /usr/bin/tmux /srv")
    assert "/usr/bin/tmux is gone" in host.adopt(ports["tmux"])["refused"]
    host.sh("mv /srv/tmux /usr/bin")

    for index, (name, port) in enumerate(ports.items(), start=1):
        host.stop(found[name], port)
        assert all(host.engine(other) for other in list(ports.values())[index:])
    assert host.engines_running() == 0
    host.lab.reboot("h1")
    assert host.engines_running() == 0

    for name, port in ports.items():
        host.restore(found[name], port)
    assert host.sh(UNIT_FILES) == before


def test_a_user_unit_is_handled_by_its_user_and_by_root(host):
    unit = f"[Service]\nEnvironment={ENV}\nExecStart={SGLANG}\nRestart=always\n[Install]\nWantedBy=default.target\n"
    host.sh("loginctl enable-linger deploy")
    install = "mkdir -p .config/systemd/user; cat > .config/systemd/user/llm.service; systemctl --user enable --now llm"
    host.as_deploy(install, input=unit)
    before = host.sh(UNIT_FILES)

    found = host.adopt(user="deploy")
    assert found["name"] == "SGLang (llm.service)"
    host.stop(found, user="deploy")
    host.restore(found, user="deploy")

    assert host.adopt() == found
    host.stop(found)
    host.lab.reboot("h1")
    assert host.engines_running() == 0
    host.sh("systemctl stop user@1000")
    host.restore(found)
    assert (host.user(), host.as_deploy("systemctl --user is-active llm")) == ("deploy", "active")
    assert host.sh(UNIT_FILES) == before


def test_other_users_terminals_scripts_and_programs_come_back_after_a_reboot(host):
    loop = f"#!/bin/bash\nwhile true; do {SGLANG} --port $1; sleep 1; done\n"
    host.sh("cat > /srv/run.sh; chmod 755 /srv/run.sh; useradd --system llm", input=loop)
    host.as_deploy(f"{ENV} tmux new-session -d -s llm '/srv/run.sh {PORT}'")
    host.as_deploy(f"nohup sudo -u llm {ENV} /srv/run.sh {PORT + 1} > /dev/null 2>&1 &")
    program = f"[program:sglang]\ncommand={SGLANG} --port {PORT + 2}\nuser=llm\nenvironment={ENV}\nautorestart=true\n"
    host.sh("cat > /etc/supervisor/conf.d/sglang.conf; supervisorctl update", input=program)
    host.sh(f"systemd-run --uid=llm --setenv={ENV} --property=Restart=always {SGLANG} --port {PORT + 3}")
    found = {port: host.adopt(port) for port in range(PORT, PORT + 4)}
    assert "Set ansible_become: true" in host.adopt(PORT + 1, user="deploy")["refused"]

    for port, each in found.items():
        host.stop(each, port)
    assert host.sh("pgrep -fc '[r]un.sh'", check=False) == "0"
    host.lab.reboot("h1")
    assert host.engines_running() == 0

    for port, each in found.items():
        assert host.step("start", each["id"]).get("processes")
        assert host.adopt(port)["id"] == each["id"]
    assert [host.user(port) for port in found] == ["deploy", "llm", "llm", "llm"]
    pane = host.as_deploy("tmux list-panes -t =llm -F '#{pane_pid}'")
    assert host.sh(f"ps -o ppid= -p {host.pid()}") == pane
    assert host.sh("supervisorctl pid sglang") == str(host.pid(PORT + 2))


class EngineHost(ContainerHost, Host):
    def run(self, options, port):
        """Return the command that runs the stand-in in a container."""
        server = f"example.com/base {SGLANG} --host 0.0.0.0 --port {port}"
        return f"/usr/bin/{self.runs} run {shlex.join(self.arguments)} -v /srv:/srv -e {ENV} {options} {server}"

    def policy(self, name):
        policy = self.inspect(name)["HostConfig"]["RestartPolicy"]
        return policy["Name"], policy["MaximumRetryCount"]


@pytest.fixture
def engine_lab():
    if reason := why_unavailable():
        pytest.skip(reason)
    with container_lab().up(1, SHARES) as lab:
        lab.ssh("h1", "mkdir /srv/target")
        yield lab


def test_docker_containers_of_every_restart_policy_stay_stopped_and_come_back(engine_lab):
    host = EngineHost(engine_lab, "docker")
    ports = dict(zip(("always", "unless-stopped", "on-failure:3", "no"), range(PORT, PORT + 4), strict=True))
    for policy, port in ports.items():
        host.sh(host.run(f"-d --name llm-{port} --restart {policy} -p {port}:8000", 8000))
    found = {port: host.adopt(port) for port in ports.values()}
    assert [each["name"] for each in found.values()] == [f"SGLang (container llm-{port})" for port in found]
    before = [host.policy(f"llm-{port}") for port in found]

    for port, each in found.items():
        host.stop(each, port)
    host.lab.reboot("h1")
    assert host.containers() == []

    for port, each in found.items():
        host.restore(each, port)
    assert [host.policy(f"llm-{port}") for port in found] == before
    host.lab.reboot("h1")
    for port in (PORT, PORT + 1):
        assert host.adopt(port) == found[port]


@pytest.mark.parametrize("runs", ["docker", "podman"])
def test_a_unit_that_runs_a_container_stays_stopped_and_comes_back(engine_lab, runs):
    host = EngineHost(engine_lab, runs)
    host.sh(
        host.run("--name kept --network host" + " --restart always" * (runs == "docker"), PORT + 2).replace(
            " run ", " create "
        )
    )
    commands = {
        "unnamed": host.run("--rm --network host", PORT),
        "named": host.run("--rm --name named --network host", PORT + 1),
        "kept": f"/usr/bin/{runs} start --attach kept",
    }
    for name, command in commands.items():
        host.enable(name, f"Restart=always\nExecStart={command}")
    found = {PORT + number: host.adopt(PORT + number) for number in range(3)}
    assert [each.get("name", each) for each in found.values()] == [f"SGLang ({name}.service)" for name in commands]

    for port, each in found.items():
        host.stop(each, port)
    host.lab.reboot("h1")
    assert host.containers() == []

    for port, each in found.items():
        host.restore(each, port)
    assert all(map(host.is_enabled, commands))


@pytest.mark.parametrize(
    "service",
    [
        "Restart=always\nExecStart=COMPOSE up SERVICES\nExecStop=COMPOSE down",
        "Type=oneshot\nRemainAfterExit=yes\nExecStart=COMPOSE up -d SERVICES\nExecStop=COMPOSE stop",
    ],
)
def test_a_unit_that_runs_compose_is_adopted_unless_it_runs_other_services(engine_lab, service):
    host = EngineHost(engine_lab, "docker")
    host.compose()
    compose = "/usr/bin/docker-compose -f /etc/shop/compose.yml"
    host.enable("shop", service.replace("COMPOSE", compose).replace("SERVICES", ""))
    assert "stopping that unit would stop shop_client_1 too" in host.adopt()["refused"]
    host.enable("shop", service.replace("COMPOSE", compose).replace("SERVICES", "--no-deps client"))
    assert host.adopt()["name"] == "SGLang (container shop_llm_1)"

    host.sh("systemctl stop shop; docker rm -f shop_client_1")
    host.enable("shop", service.replace("COMPOSE", compose).replace("SERVICES", "llm"))
    found = host.adopt()
    assert found["name"] == "SGLang (shop.service)"
    host.stop(found)
    host.lab.reboot("h1")
    assert "shop_llm_1" not in host.containers()
    host.restore(found)
    assert (host.is_enabled("shop"), host.policy("shop_llm_1")) == (True, ("always", 0))
