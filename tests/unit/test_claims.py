"""One deploy at a time, while it stages."""

import os
from dataclasses import replace

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.arguments import Run
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._records.claim import claim, give_up_claim
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._records.lock import Busy

FIRST = Run("ops@laptop", "laptop", [900, 1], living=[[900, 1]])
BESIDE_IT = Run("ops@laptop", "laptop", [20, 2], living=[[900, 1], [20, 2]])
AFTER_IT = replace(BESIDE_IT, living=[[20, 2]])
ELSEWHERE = Run("ci@runner", "runner", [20, 2], living=[[20, 2]])


@pytest.fixture
def instance(tmp_path):
    instance = Instance(Layout(tmp_path), "default")
    claim(instance, FIRST, lease=120)
    return instance


def grow_old(instance):
    os.utime(instance.folder / "claim.json", (0, 0))


def test_on_one_controller_it_lasts_as_long_as_its_process(instance):
    grow_old(instance)
    with pytest.raises(Busy, match="held by a deploy by ops@laptop, since 2"):
        claim(instance, BESIDE_IT, lease=120)
    claim(instance, FIRST, lease=120)
    claim(instance, AFTER_IT, lease=120)


def test_from_elsewhere_it_lapses_unless_files_are_arriving(instance):
    with pytest.raises(Busy, match=r"frees itself in 1\d\d s"):
        claim(instance, ELSEWHERE, lease=1)
    grow_old(instance)
    arriving = instance.layout.incoming / "1000/abc"
    arriving.parent.mkdir(parents=True)
    arriving.touch()
    with pytest.raises(Busy):
        claim(instance, ELSEWHERE, lease=120)
    arriving.unlink()
    claim(instance, ELSEWHERE, lease=120)


def test_only_its_holder_gives_it_up_and_other_instances_are_free(instance):
    claim(Instance(instance.layout, "second"), ELSEWHERE, lease=120)
    give_up_claim(instance, ELSEWHERE)
    with pytest.raises(Busy):
        claim(instance, ELSEWHERE, lease=120)
    give_up_claim(instance, FIRST)
    claim(instance, ELSEWHERE, lease=120)
