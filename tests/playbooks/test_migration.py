"""The main job, with real Ansible, supervisord, processes and HTTP, and stand-in engines."""

import json

import pytest

from tests.support.local import request
from tests.support.models import put_in_hub_cache, write_drafter

KEY = "sk-clients-9f2"
AWKWARD = 'it\'s "100%" $HOME {{ 7 * 7 }}\nsecond line'


def test_there_and_back(controller, host, drafter):
    flags = ["--served-model-name", "chat", "--api-key", KEY, "--context-length", "2048", "--log-level", AWKWARD]
    env = {"CUDA_VISIBLE_DEVICES": "1", "NCCL_DEBUG": AWKWARD, "HF_TOKEN": "hf_private", "EDITOR": "vi"}
    old = host.start_sglang(*flags, env=env)
    old_launch = (old.argv(), old.environment(), (old.folder / "cwd").resolve())

    run = controller.deploy("-vvv", "--diff").succeeded()

    assert not old.alive()
    assert host.engine(KEY) == "vllm"
    assert request(host.port, "/v1/models")[0] == 401
    inherited = {name: host.vllm_option(name) for name in ("host", "served-model-name", "max-model-len")}
    assert inherited == {"host": "127.0.0.1", "served-model-name": "chat", "max-model-len": "2048"}
    new = host.server()
    assert str(host.target) in new.argv()
    assert new.environment()["CUDA_VISIBLE_DEVICES"] == host.gpus.uuids[1]
    assert new.environment()["NCCL_DEBUG"] == AWKWARD
    assert "EDITOR" not in new.environment()
    assert (host.drafter_folder() / "model.safetensors").read_bytes() == drafter.read_bytes()
    config = json.loads((host.drafter_folder() / "config.json").read_text())
    assert config["dflash_config"] == {"mask_token_id": 151669, "target_layer_ids": [1, 5, 9]}
    row = run.row("gpu1")
    assert (row["result"], row["serving"], row["acceptance"]) == ("deployed", str(host.instance.current()), "4.00")
    assert int(row["vram"].removesuffix(" MiB")) > 1000
    run.says(
        "replaced: SGLang (by hand)", "block_size = 16", "as is usual: hidden_act", "--log-level is not carried over"
    )
    run.says(
        f"/health answers on 127.0.0.1:{host.port}, {row['outage']} after the stop.",
        f"vLLM took {row['vram']} on its GPUs; the old server gave back",
        "acceptance length 4.00; dflash_min_acceptance is 2.0.",
        "requests at once; the gate asks for 8.",
        "tokens/s before,",
        "cache: 4242 blocks by vLLM;",
    )
    readable = [path for path in host.root.rglob("*.json") if path.stat().st_mode & 0o044]
    for secret in (KEY, "hf_private"):
        assert secret not in run.output + str(new.argv()) + "".join(path.read_text() for path in readable)

    assert controller.deploy().succeeded().changed == 0
    assert host.server() == new

    drafter.unlink()
    del controller.group["dflash_drafter"]
    assert controller.rollback().succeeded().row("gpu1")["result"] == "rolled back"
    back = host.server()
    assert host.engine(KEY) == "sglang"
    assert (back.argv(), back.environment(), (back.folder / "cwd").resolve()) == old_launch
    assert (back.folder / "fd/1").resolve() == host.folder / "old.log"

    assert controller.rollback().succeeded().says("on its original server").changed == 0
    assert host.server() == back


@pytest.mark.slow
def test_check_mode_and_tags_leave_the_server_alone(controller, host):
    old = host.start_sglang()

    plan = controller.deploy("--check", "--diff").succeeded()
    assert plan.says('+ "hidden_size": 32').row("gpu1")["result"] == "would switch"
    assert not host.root.exists()

    controller.deploy("--tags", "weights").succeeded()
    assert len(list(host.root.glob("blobs/*"))) == 1
    assert not (host.root / "drafters").exists()

    assert controller.deploy("--tags", "stage").succeeded().row("gpu1")["result"] == "staged"
    assert host.server() == old


@pytest.mark.slow
def test_hub_ids_come_through_the_controller_and_its_token_stays(controller, host, drafter, tmp_path):
    put_in_hub_cache(tmp_path / "hub", "acme/drafter", drafter.parent)
    put_in_hub_cache(tmp_path / "hub", "acme/other", host.target)
    controller.env.update(HF_HUB_CACHE=str(tmp_path / "hub"), HF_TOKEN="hf_controller")
    host.start_sglang("--served-model-name", "chat", env={"HOME": str(host.folder)})
    overrides = "{max-model-len: 512, speculative-config: {num_speculative_tokens: 7}}"

    run = controller.deploy(
        "-e", f"dflash_vllm_args='{overrides}'", dflash_drafter="acme/drafter", dflash_target="acme/other"
    ).succeeded()

    argv = host.server().argv()
    assert argv[argv.index("serve") + 1].startswith(str(host.root / "models"))
    assert (host.vllm_option("served-model-name"), host.vllm_option("max-model-len")) == ("chat", "512")
    assert json.loads(host.vllm_option("speculative-config"))["num_speculative_tokens"] == 7
    assert "hf_controller" not in run.output + str(host.server().environment())


@pytest.mark.slow
def test_a_failed_host_halts_the_rollout_and_rollback_touches_only_those_that_switched(controller, add_host, tmp_path):
    canary, failing, last = hosts = [add_host(f"gpu{number}") for number in (1, 2, 3)]
    untouched = [host.start_sglang() for host in hosts][-1]
    failing.variables["dflash_vllm_env"] = {"STANDIN_FAULT": "accept-nothing"}
    own_drafter = write_drafter(tmp_path / "own/drafter.safetensors", layers=1)
    canary.variables.update(dflash_drafter=own_drafter, dflash_drafter_remote_src=True, dflash_gpus=[1])

    run = controller.deploy().failed("acceptance length is 1.00", "SGLang (by hand) is back and answers")

    assert [run.row(name)["result"] for name in controller.hosts] == ["deployed", "FAILED", "halted"]
    assert [host.engine() for host in hosts] == ["vllm", "sglang", "sglang"]
    assert (canary.drafter_folder() / "model.safetensors").resolve() == own_drafter
    assert canary.server().environment()["CUDA_VISIBLE_DEVICES"] == canary.gpus.uuids[1]
    restored = failing.server()

    assert controller.rollback("--limit", "gpu2,gpu3").succeeded().changed == 0
    assert canary.engine() == "vllm"
    run = controller.rollback().succeeded()
    assert [run.row(name)["result"] for name in controller.hosts] == ["rolled back", "unchanged", "unchanged"]
    assert (canary.engine(), failing.server(), last.server()) == ("sglang", restored, untouched)
