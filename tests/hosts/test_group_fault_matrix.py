"""Losing the head, a follower, their link or the controller, at every phase of a model group's cutover."""

from dataclasses import dataclass

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from tests.support.lab import why_unavailable
from tests.support.model_groups import model_groups
from tests.support.scene import INSTANCE, kill

pytestmark = [pytest.mark.hosts, pytest.mark.slow, pytest.mark.skipif(why_unavailable(), reason=f"{why_unavailable()}")]


@dataclass(frozen=True)
class Phase:
    rank: int
    point: str
    condition: str = "true"
    playbook: str = "deploy.yml"


PHASES = {
    "prepare": Phase(0, "nvidia-smi", f"test -e {INSTANCE}/guard.ready"),
    "stop": Phase(1, "sglang-exit"),
    "start": Phase(1, "vllm-load"),
    "measure": Phase(0, "vllm-chat"),
    # The head has committed, and its follower has not been told.
    "between-commits": Phase(0, "guard-release"),
    "rollback": Phase(0, "sglang-chat", playbook="rollback.yml"),
}


def controller_killed(group, hold):
    hold.release()


def worker_killed(group, hold):
    group.head.sh("kill -KILL $(pgrep -xf /usr/bin/python3)", check=False)
    hold.release()


def head_loses_power(group, hold):
    group.lab.reboot("h1")
    hold.release()


def follower_loses_power(group, hold):
    group.lab.reboot("h2")
    hold.release()


def link_cut(group, hold):
    """It is mended only once the head has failed for want of it, or has finished without it."""
    head = group.instance(group.head)
    group.lab.cut("h2")
    hold.release()
    assert wait_until(lambda: not (pending := head.state().pending) or pending.failure, 120), head.state()
    group.lab.mend("h2")


FAULTS = [controller_killed, worker_killed, head_loses_power, follower_loses_power, link_cut]
# Where only one ending is right. Elsewhere either is, if all ranks have it.
ENDINGS = {
    **{(name, controller_killed): "sglang" if name == "rollback" else "vllm" for name in PHASES},
    **{("between-commits", fault): "vllm" for fault in FAULTS},
    **{
        (name, fault): "sglang" for name in ("prepare", "stop") for fault in (worker_killed, head_loses_power, link_cut)
    },
    **{(name, fault): "sglang" for name in ("start", "measure") for fault in FAULTS[2:]},
    ("rollback", head_loses_power): "vllm",
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("name", PHASES)
def test_all_ranks_end_on_one_release(tmp_path, name, fault):
    with model_groups(tmp_path) as ((group,), controller):
        phase = PHASES[name]
        controller.group |= {"dflash_confirm_timeout": 2, "dflash_start_timeout": 30, "dflash_drain_timeout": 2}
        group.start_sglang()
        if phase.playbook == "rollback.yml":
            controller.deploy().succeeded()
        hold = group.hold(group.hosts[phase.rank], phase.point, phase.condition)
        playbook = controller.start(phase.playbook)
        hold.await_reached(playbook)
        kill(playbook)

        fault(group, hold)

        assert wait_until(lambda: group.instance(group.head).state().pending is None, 240), group.journals()
        decided = group.instance(group.head).current().engine
        assert decided == ENDINGS.get((name, fault), decided)
        group.ends_with(decided)
