import os

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import kill_tree
from ansible_collections.dflash.deploy.plugins.module_utils._operations.removal import remove
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for
from tests.support.gpus import STANDINS
from tests.support.holds import Hold
from tests.support.local import free_port
from tests.support.steps import caller
from tests.support.trees import snapshot

THEIRS = [
    "notes.txt",
    "blobs/photo.jpg",
    f"blobs/{'c' * 64}",
    "calibration/data.json",
    "drafters/0123456789ab/model.safetensors",
    "drafters/0123456789ab/config.json",
    "incoming/2024/report.pdf",
    "instances/mine/config.yml",
    "memo/todo.json",
    "models/0123456789ab/model.safetensors",
    "runtimes/vllm-0.9-cuda/pyvenv.cfg",
    "staged/2024/models/mine.bin",
    "tools/python/bin/python",
    "tools/wheels/mine.whl",
]
OURS = [
    f"blobs/{'a' * 64}",
    f"incoming/0/{'b' * 64}",
    "memo/hub-0123456789ab.json",
    "runtimes/vllm-0.35.0-cuda/installed.json",
    "runtimes/.lock",
    f"staged/default/blobs/{'a' * 64}",
    "staged/default/drafters/0123456789ab",
    "staged.lock",
    "tools/uv-0.13.15/bin/uv",
    "tools/python/cpython-3.12/bin/python",
    "hub.lock",
]


def take_away(steps, check_mode=False, **values):
    return remove(steps.settings(**values)[0], caller(), check_mode).as_result()


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_it_goes_back_past_every_release_and_leaves_only_the_operators_files(host, steps):
    touch(host.root, THEIRS)
    before = snapshot(host.root)
    host.start_sglang()
    for seed in (1, 2):
        steps.deploy(vllm_args={"seed": seed})
    touch(host.root, OURS)

    deployed = snapshot(host.root, but=[".log"])
    planned = take_away(steps, check_mode=True)
    assert (planned["result"], planned["serving"]) == ("would remove", "SGLang (by hand)")
    assert (snapshot(host.root, but=[".log"]), host.engine()) == (deployed, "vllm")

    assert take_away(steps)["result"] == "removed"
    assert (snapshot(host.root), host.engine()) == (before, "sglang")
    assert not take_away(steps)["changed"]
    assert not take_away(steps, check_mode=True)["changed"]


def test_what_the_restored_server_uses_stays_for_good(host, steps):
    model = host.root / "models/0123456789ab"
    touch(host.root, OURS)
    model.mkdir(parents=True)
    for number, file in enumerate(sorted(host.target.iterdir())):
        blob = host.root / "blobs" / f"{number:064}"
        blob.write_bytes(file.read_bytes())
        (model / file.name).symlink_to(blob)
    host.start_sglang(model=model)
    steps.deploy()

    assert str(model / "config.json") in take_away(steps)["left"]
    kill_tree([host.server()])
    assert not take_away(steps)["changed"]
    assert sorted(os.listdir(host.root)) == ["blobs", "dflash-left.json", "models"]
    assert all(file.read_bytes() == (model / file.name).read_bytes() for file in host.target.iterdir())
    assert not (host.root / OURS[0]).exists()


def test_shared_files_go_with_the_last_instance(host, steps):
    ports = {"default": host.port, "second": free_port()}
    for gpu, (name, port) in enumerate(ports.items()):
        report = steps.deploy(instance=name, port=port, gpus=[gpu], vllm_env={"CUDA_STANDIN_DIR": str(host.gpu_folder)})
        assert report["result"] == "deployed", report
    with pytest.raises(DeployError, match="dflash_rollback_to=nothing"):
        take_away(steps)

    assert "other instances: second" in take_away(steps, rollback_to="nothing")["note"]
    assert (host.engine(), host.engine(port=ports["second"])) == (None, "vllm")
    assert (host.instance.folder.exists(), host.instance.layout.agent.exists()) == (False, True)
    assert not take_away(steps)["changed"]

    take_away(steps, instance="second", rollback_to="nothing")
    assert (host.engine(port=ports["second"]), host.root.exists()) == (None, False)


def test_weights_that_were_only_sent_for_another_instance_stay(host, steps):
    touch(host.root, [OURS[0], f"staged/default/{OURS[0]}", f"staged/second/{OURS[0]}"])
    assert "other instances: second" in take_away(steps)["note"]
    assert (host.root / OURS[0]).exists()
    assert (take_away(steps, instance="second")["result"], host.root.exists()) == ("removed", False)


def test_nothing_is_removed_unless_the_original_answers(host, steps):
    link = host.folder / "packages"
    link.symlink_to(STANDINS)
    host.start_sglang(env={"PYTHONPATH": str(link)})
    steps.deploy()
    link.unlink()
    with pytest.raises(DeployError, match="is gone"):
        take_away(steps)
    assert host.engine() == "vllm"

    link.symlink_to(STANDINS)
    steps.rollback()
    service_for(host.instance, host.instance.current()).stop()
    with pytest.raises(DeployError, match="does not generate"):
        take_away(steps)
    assert take_away(steps, rollback_to="nothing")["result"] == "removed"


def test_a_pending_cutover_is_left_alone(host, steps):
    host.start_sglang()
    hold = Hold(host.gpu_folder, "vllm-chat")
    steps.in_background(steps.deploy)
    hold.await_reached()
    with pytest.raises(DeployError, match="is pending, so nothing was removed"):
        take_away(steps)
