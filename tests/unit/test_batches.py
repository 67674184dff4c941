"""Which hosts a deploy tries first."""

import pytest

from ansible_collections.dflash.deploy.plugins.plugin_utils._fleet.rollout import batch_sizes

PLANS = {
    "s": {"__dflash_release": {"is_running": False}},
    "u": {"__dflash_release": {"is_running": True}},
    "r": {"__dflash_release": {"failed": True}},
    "d": {},
}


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
    hostvars = {f"h{number}": PLANS[kind] for number, kind in enumerate(fleet)}
    assert batch_sizes(hostvars, list(hostvars), serial.split()) == sizes.split()
