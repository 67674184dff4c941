"""Real vLLM with DFlash on two lab hosts, in place of a stand-in SGLang of two ranks."""

import json
import shutil
import subprocess

import pytest

from dflash_deploy._demo import assets
from tests.support import engines
from tests.support.gpus import STANDINS
from tests.support.lab import Lab
from tests.support.lab_hosts import LabHost
from tests.support.model_groups import ModelGroup
from tests.support.tiny import BEYOND_IT, START_TIMEOUT, shares, tiny_controller

pytestmark = [pytest.mark.vllm, pytest.mark.hosts, pytest.mark.slow]

# Two ranks cannot share three KV heads. A fourth of zeros, with its query heads, changes no answer.
_ADD_A_HEAD = """
import sys, torch
from safetensors.torch import load_file, save_file
tensors = load_file(sys.argv[1])
for name, tensor in tensors.items():
    if name.split(".")[-2] in ("q_proj", "k_proj", "v_proj"):
        tensors[name] = torch.cat([tensor, tensor.new_zeros(tensor.shape[0] // 3, tensor.shape[1])])
    elif name.split(".")[-2] == "o_proj":
        tensors[name] = torch.cat([tensor, tensor.new_zeros(tensor.shape[0], tensor.shape[1] // 3)], 1)
save_file(tensors, sys.argv[2], {"format": "pt"})
"""


def with_four_heads(runtime, drafter, folder):
    target = shutil.copytree(assets.target_model(), folder / "target")
    config = json.loads((target / "config.json").read_text())
    config |= {"head_dim": 64, "num_attention_heads": 12, "num_key_value_heads": 4}
    (target / "config.json").write_text(json.dumps(config))
    for source, padded in (
        (assets.target_model() / "model.safetensors", target / "model.safetensors"),
        (drafter, folder / "drafter.safetensors"),
    ):
        subprocess.run([runtime.python, "-c", _ADD_A_HEAD, source, padded], check=True)
        padded.chmod(0o644)
    return target, folder / "drafter.safetensors"


@pytest.mark.parametrize("sizes", [{}, {"tensor-parallel-size": 1, "data-parallel-size": 2}], ids=["tensor", "data"])
def test_two_hosts_pass_the_gate_heal_and_roll_back(runtime, drafter, tmp_path, sizes):
    target, padded = with_four_heads(runtime, drafter, tmp_path)
    with Lab().up(2, [STANDINS, *shares(runtime)]) as lab:
        for name in lab.hosts:
            shutil.copytree(target, lab.root(name) / "srv/target")
        group = ModelGroup([LabHost(lab, name) for name in lab.hosts]).start_sglang()
        env = {name: value for name, value in engines.VLLM_ENV.items() if value not in ("lo", "127.0.0.1")}
        env.pop("VLLM_ENABLE_V1_MULTIPROCESSING")
        settings = {"model_group": "tiny", "vllm_command": runtime.command, "may_lose": BEYOND_IT}
        settings |= {"vllm_args": {**engines.VLLM_ARGS, **sizes}, "vllm_env": env}
        controller = tiny_controller(lab, tmp_path, padded, **{f"dflash_{k}": v for k, v in settings.items()})

        run = controller.deploy().succeeded()

        print(run.summary)
        assert (float(run.row("h1")["acceptance"]) > 2, "could not be rehearsed" in run.output) == (True, False)
        for name in ("h2", "h1"):
            lab.reboot(name)
            group.await_generation("vllm", START_TIMEOUT)
            assert group.head.sh("journalctl --boot --unit dflash-group-default").count("started again at") == 1
        controller.run("verify.yml").succeeded().says("probes: passed")

        controller.rollback().succeeded()
        group.ends_with("sglang")
