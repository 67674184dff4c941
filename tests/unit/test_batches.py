"""Which hosts a deploy tries first."""

from unittest.mock import Mock

import pytest

from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.host_run import HostRun
from ansible_collections.dflash.deploy.plugins.plugin_utils._fleet.rollout import batch_sizes

PLANS = {"s": Mock(is_running=False), "u": Mock(is_running=True), "r": None, "d": None}


@pytest.mark.parametrize(
    ("fleet", "serial", "sizes"),
    [
        ("ssss", "1 25%", "1 25%"),
        ("urdssss", "1 25%", "3 1 25%"),
        ("usususss", "25% 50%", "1 3 50%"),
        ("suusss", "1 1 25%", "1 2 1 25%"),
        ("uuuu", "1 25%", "0"),
        ("usss", "0 1", "0"),
        ("usss", "2", "2"),
    ],
)
def test_a_canary_is_a_host_that_switches_and_not_one_that_is_unchanged_refused_or_dead(fleet, serial, sizes):
    runs = [HostRun(settings=None, plan=PLANS[kind], unreachable=kind == "d") for kind in fleet]
    assert batch_sizes(runs, serial.split()) == sizes.split()
