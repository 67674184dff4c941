"""Lab hosts with a server to replace, and a controller that reaches them."""

import json
import shlex

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.lab import SCRIPT
from tests.support.playbooks import Controller

PORT = 30000

REQUEST = """
import sys, urllib.request
try:
    print(urllib.request.urlopen(sys.argv[1], timeout=5).read().decode())
except OSError:
    print("null")
"""


def lab_controller(lab, folder, **group):
    controller = Controller(folder, prefix=[SCRIPT, "run"], env=lab.variables)
    controller.env["ANSIBLE_SSH_CONTROL_PATH_DIR"] = str(lab.folder / "cp")
    controller.hosts = {name: lab.connection(name) for name in lab.hosts}
    controller.group = {"ansible_become": True, **group}
    return controller


class LabHost:
    def __init__(self, lab, name="h1"):
        self.lab = lab
        self.name = name

    def sh(self, command, **options):
        return self.lab.ssh(self.name, command, **options).stdout.strip()

    def write_unit(self, argv, env, name, extra=""):
        """It runs a server as the user llm, who has no home folder, under a unit that restarts it."""
        variables = "".join(f'Environment="{name}={value}"\n' for name, value in env.items())
        unit = (
            f"[Service]\nUser=llm\nWorkingDirectory=/srv\n{variables}ExecStart={shlex.join(map(str, argv))}\n"
            f"Restart=always\n{extra}\n[Install]\nWantedBy=multi-user.target\n"
        )
        self.sh("id llm || useradd --system llm")
        self.sh(f"cat > /etc/systemd/system/{name}.service", input=unit)

    def install_unit(self, argv, env, name="sglang", enabled=True, extra=""):
        self.write_unit(argv, env, name, extra)
        self.sh(f"systemctl enable --now {name}" if enabled else f"systemctl start {name}")

    def engine(self, port=PORT):
        url = f"http://127.0.0.1:{port}/v1/models"
        reply = json.loads(self.sh(f"python3 - {url}", input=REQUEST))
        return reply and reply["data"][0]["owned_by"]

    def await_engine(self, engine, timeout=60, port=PORT):
        assert wait_until(lambda: self.engine(port) == engine, timeout, interval=0.3), self.sh(
            "journalctl -n 600 | grep -v sshd | tail -40"
        )

    def pid(self, port=PORT):
        return int(self.sh(f"ss -Hltnp 'sport = {port}'").partition("pid=")[2].partition(",")[0])

    def user(self, port=PORT):
        return self.sh(f"ps -o user= -p {self.pid(port)}")

    def is_enabled(self, unit):
        return self.sh(f"systemctl is-enabled {unit}", check=False) == "enabled"
