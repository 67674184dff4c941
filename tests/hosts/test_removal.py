"""Drift and removal under real systemd."""

import pytest

from tests.support.gpus import STANDINS

pytestmark = [pytest.mark.hosts, pytest.mark.slow]

SGLANG = ["/usr/bin/python3", "-m", "sglang.launch_server", "--model-path", "target"]
UNIT = "/etc/systemd/system/dflash-vllm-default.service"
# With this in place, enabling SGLang would not start it.
HOLD = "/etc/systemd/system/sglang.service.d/dflash-hold.conf"
# Everything on the disk, less what the system, Ansible and the simulated GPUs write for themselves.
FILES = r"""find / -xdev \( -path /var/log -o -path /var/lib/standin-gpus -o -name .ansible -o -name __pycache__ \
    -o -name 'systemd-private-*' \) -prune -o -type f -printf '%p %m %u %s %T@\n' -o -printf '%p %m %u %l\n'"""


def test_the_host_is_left_as_it_was_found(controller, host):
    host.install_unit(SGLANG, {"PYTHONPATH": STANDINS})
    stack = "[Unit]\nWants=sglang.service\n[Install]\nWantedBy=multi-user.target\n"
    host.sh("cat > /etc/systemd/system/stack.target && systemctl enable --now stack.target", input=stack)
    host.sh("mkdir /srv/models /srv/tools && echo mine | tee /srv/models/mine /srv/tools/mine")
    host.await_engine("sglang")
    before = set(host.sh(FILES).splitlines())
    controller.group["dflash_root"] = "/srv"
    controller.deploy().succeeded()

    assert controller.run("verify.yml").succeeded().row("h1")["drift"] == "no"
    controller.run("playbooks/logs.yml", dflash_log_lines=500).succeeded().says("Application startup complete")
    host.sh(f"sed -i s/RestartSec=2/RestartSec=3/ {UNIT}; systemctl disable {UNIT.rpartition('/')[2]}")
    host.sh(f"systemctl enable sglang; mv {HOLD} /run")
    controller.run("status.yml").failed(
        "has been edited", "would not start at boot", "(sglang.service) is enabled again"
    )
    host.sh(f"systemctl disable sglang; mv /run/dflash-hold.conf {HOLD}")

    assert controller.run("remove.yml", "--check").succeeded().row("h1")["result"] == "would remove"
    assert host.engine() == "vllm"
    assert controller.run("remove.yml").succeeded().row("h1")["result"] == "removed"

    assert host.engine() == "sglang"
    assert set(host.sh(FILES).splitlines()) ^ before == set()
    assert host.sh("systemctl list-units --all --no-legend 'dflash*'; pgrep -af 'agent[.]pyz'", check=False) == ""
    assert controller.run("remove.yml").succeeded().changed == 0
    host.lab.reboot("h1")
    host.await_engine("sglang")
