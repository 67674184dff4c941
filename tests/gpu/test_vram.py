"""The real nvidia-smi and the VRAM checks, held to what CUDA itself says and allows."""

import importlib.util
import time
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._gate import vram
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.driver import TORCH_RECORD, check_driver
from ansible_collections.dflash.deploy.plugins.module_utils._planning.memory import CUDA_CONTEXT_MIB, memory_after_stop
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Footprint

pytestmark = pytest.mark.gpu


def test_the_listing_agrees_with_cuda(card, hold):
    holder = hold(1024)
    (now,) = vram.measurable([card.uuid])
    planned = memory_after_stop([now], (), ())[card.uuid]
    print(now, holder.free_mib, holder.total_mib, holder.pid)

    assert not vram.is_idle(now)
    assert (planned.total, planned.free) == pytest.approx((holder.total_mib, holder.free_mib), abs=4)
    assert 0 < now.used_mib - card.used_mib - 1024 <= CUDA_CONTEXT_MIB
    after = memory_after_stop([now], {holder.pid}, {card.uuid})[card.uuid]
    assert after.others == pytest.approx(card.used_mib, abs=32)


def test_the_driver_passes_for_a_pytorch_that_runs_and_not_for_a_later_cuda(card):
    record = (Path(importlib.util.find_spec("torch").origin).parents[1] / TORCH_RECORD).read_text()
    check_driver(record, None, [card], {}, findings := Findings())
    assert findings.problems == []
    check_driver("cuda = '99.0'", None, [card], {}, findings)
    assert f"driver {card.driver_version} supports only CUDA {card.cuda_version}" in findings.problems[0]


@pytest.mark.parametrize("is_traceable", [True, False])
def test_the_wait_after_a_stop_lasts_until_the_memory_is_back(card, hold, is_traceable):
    most = card.total_mib * 9 // 10
    holder = hold(most)
    # In a container, nvidia-smi does not give the ids that we know.
    holding = vram.Holding.note([card.uuid], {holder.pid if is_traceable else -1}, serving=True)
    with pytest.raises(DeployError, match="still in use"):
        holding.wait_until_released(timeout=1)

    holder.kill()
    killed_at = time.monotonic()
    holding.wait_until_released()
    print(f"{most} MiB were back after {time.monotonic() - killed_at:.2f} s")

    idle = vram.used_by_uuid()
    assert idle[card.uuid] == pytest.approx(card.used_mib, abs=32)
    assert holding.given_back(idle) == pytest.approx(most, abs=CUDA_CONTEXT_MIB)


def test_a_server_must_take_room_for_its_weights(card, hold):
    before, holder = vram.used_by_uuid(), hold(2048)
    taken, warnings = vram.check_after_start(Footprint([card.uuid], least_mib=2048), before, {holder.pid})
    assert (2048 < taken <= 2048 + CUDA_CONTEXT_MIB, warnings) == (True, [])
    with pytest.raises(DeployError, match="it is not running there"):
        vram.check_after_start(Footprint([card.uuid], least_mib=4096), before, {holder.pid})
