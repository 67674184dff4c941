"""A server that was started early must end up as if its unit had started it."""

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.playbooks import finish
from tests.support.scene import INSTANCE

pytestmark = pytest.mark.hosts

UNIT = "dflash-vllm-default"
HELD = "pgrep -x dflash-held; systemctl list-units --all --no-legend 'dflash-held*'"


def circumstances(host):
    """All that a process takes over from whatever starts it."""
    return host.sh(f"""cd /proc/{host.pid()}
        cat cgroup limits oom_score_adj loginuid; tr '\\0' '\\n' < environ; readlink cwd fd/0
        grep -E '^(PPid|Uid|Gid|Groups|Umask|SigIgn|SigBlk|Cap|Cpus_allowed)' status""")


def test_the_unit_takes_it_over(scene):
    host, controller = scene.begin().host, scene.controller
    controller.deploy().succeeded().says("Started early: yes.")
    hold = scene.hold("vllm-exit")
    playbook = controller.start("playbooks/restart.yml")
    hold.await_reached(playbook)
    held = host.sh("pgrep -x dflash-held")
    hold.release()
    finish(playbook).succeeded()

    assert str(host.pid()) == held == host.sh(f"systemctl show --value --property=MainPID {UNIT}")
    assert host.sh(HELD, check=False) == ""
    assert f"(APIServer pid={held}) INFO Starting vLLM server" in host.sh(f"journalctl --unit {UNIT}")
    early = circumstances(host)
    host.sh(f"kill -KILL {held}")
    assert wait_until(lambda: host.engine() == "vllm" and str(host.pid()) != held, 30)
    assert circumstances(host) == early
    scene.ends_with("vllm")


@pytest.mark.slow
def test_it_ends_with_its_worker(scene):
    hold = scene.begin().hold("vllm-import", f"test -e {INSTANCE}/guard.ready")
    playbook = scene.controller.start("deploy.yml", dflash_confirm_timeout=600)
    hold.await_reached(playbook)
    assert "dflash-held-default.service" in scene.host.sh(HELD)
    playbook.kill()
    scene.host.sh(f"kill -KILL {scene.instance.state().pending.worker[0]}")
    assert wait_until(lambda: scene.host.sh(HELD, check=False) == "", 10)
    assert scene.answers() == ["sglang"]


@pytest.mark.slow
def test_a_drop_in_of_the_operators_is_not_passed_over(scene):
    scene.begin().host.sh(
        f"cd /etc/systemd/system; mkdir {UNIT}.service.d; cat > {UNIT}.service.d/nice.conf", input="[Service]\nNice=5\n"
    )
    scene.controller.deploy().succeeded().says("Started early: no, because", "nice.conf would not apply to it")
    assert scene.host.sh(f"ps -o nice= -p {scene.host.pid()}") == "5"


@pytest.mark.slow
def test_where_systemd_will_not_take_it_vllm_starts_afresh(scene):
    for_every_unit = "mkdir /etc/systemd/system/service.d; cat > /etc/systemd/system/service.d/deaf.conf"
    scene.begin().host.sh(for_every_unit, input="[Service]\nNotifyAccess=none\n")
    scene.controller.deploy().succeeded().says("Started early: no, because")
    assert "the held one was not taken over" in scene.host.sh(f"journalctl --unit {UNIT}")
    assert scene.host.sh(HELD, check=False) == ""
    scene.host.sh("rm -r /etc/systemd/system/service.d")
    scene.ends_with("vllm")
