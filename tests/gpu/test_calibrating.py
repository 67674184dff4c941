"""`dflash-deploy calibrate` on a GPU, which a live server may be using."""

import threading

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._gate.vram import used_by_uuid
from dflash_deploy._demo import assets
from tests.support.cli import cli
from tests.support.training import write_prompts

pytestmark = pytest.mark.gpu


@pytest.fixture
def calibrate(card, pair, tmp_path, monkeypatch):
    """Return what the command says, and the most MiB that it took of the card."""

    def calibrate(cache):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / cache))
        readings, finished = [used_by_uuid()[card.uuid]], threading.Event()

        def watch():
            while not finished.wait(0.1):
                readings.append(used_by_uuid()[card.uuid])

        (watcher := threading.Thread(target=watch)).start()
        try:
            prompts = ["--prompts", write_prompts(tmp_path), "--max-tokens", assets.MAX_TOKENS]
            said = cli("calibrate", pair.drafter, "--target", pair.target, *prompts, "--json").json
        finally:
            finished.set()
            watcher.join()
        print(said["calibration"], said["config"], f"took {max(readings) - readings[0]} MiB")
        return said, max(readings) - readings[0]

    return calibrate


def test_it_finds_the_true_config_as_it_does_on_the_cpu(calibrate, pair, monkeypatch):
    on_gpu, _ = calibrate("gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    on_cpu, taken = calibrate("cpu")

    assert (on_gpu["calibration"]["device"], on_cpu["calibration"]["device"], taken) == ("cuda", "cpu", 0)
    for config in (on_gpu["config"], on_cpu["config"]):
        assert (config["dflash_config"], config["rope_theta"]) == (
            pair.config["dflash_config"],
            pair.config["rope_theta"],
        )
    assert on_gpu["acceptance_length"] == pytest.approx(on_cpu["acceptance_length"], rel=0.02)


@pytest.mark.parametrize(("left_mib", "device"), [(3584, "cuda"), (2048, "cpu")])
def test_it_takes_at_most_half_of_what_a_server_has_left(calibrate, card, hold, left_mib, device):
    server = hold(card.total_mib - card.reserved_mib - left_mib)
    said, taken = calibrate("cache")
    assert (said["calibration"]["device"], taken > 0) == (device, device == "cuda")
    assert taken <= server.free_mib / 2
