"""Deploys to real vLLM on a real GPU. DFLASH_TEST_VLLM names a vllm to use, instead of installing the pinned one."""

import json
import os
import re
import sys

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._gate.vram import used_by_uuid
from benchmarks.configs import HEADLINE, write_headline_sized_drafter
from benchmarks.corpus import lay_out_target, read
from dflash_deploy._demo import assets
from tests.support import engines
from tests.support.local import LocalHost
from tests.support.models import write_sparse
from tests.support.plans import QWEN_27B_MIB
from tests.support.playbooks import Controller

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(bool(engines.why_no_private_network()), reason=str(engines.why_no_private_network())),
]

# FlashInfer would fetch kernels, and these tests have no network.
NO_FLASHINFER_ENV = {"VLLM_USE_FLASHINFER_SAMPLER": "0"}
NO_FLASHINFER_ARGS = {"gdn-prefill-backend": "triton"}


@pytest.fixture(scope="module")
def vllm(card):
    return os.environ.get("DFLASH_TEST_VLLM") or engines.gpu_runtime().command


@pytest.fixture
def env(tmp_path):
    inherited = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    return {**engines.VLLM_ON_LOOPBACK, **NO_FLASHINFER_ENV, **inherited, "HOME": str(tmp_path)}


@pytest.fixture
def host(vllm, tmp_path):
    with engines.private_network():
        host = LocalHost(tmp_path / "host")
        # Without the stand-in nvidia-smi.
        host.variables["ansible_python_interpreter"] = sys.executable
        yield host
        host.stop_everything()


@pytest.fixture
def controller(vllm, host, tmp_path):
    controller = Controller(tmp_path)
    controller.hosts["gpu1"] = host.variables
    controller.group = {"dflash_vllm_command": vllm, "dflash_probe_prompts": assets.PROMPTS}
    return controller


def measured_by(run, host):
    print(run.summary)
    return host.instance.state().measured_of(host.instance.current().id)


def test_from_a_plain_vllm_that_fills_the_card_and_back(controller, host, vllm, env, pair, card):
    command = [vllm, "serve", pair.target, "--host", "127.0.0.1", "--port", str(host.port)]
    old = host.start(command, {**env, "CUDA_VISIBLE_DEVICES": card.uuid})
    old_argv, old_mib = old.argv(), used_by_uuid()[card.uuid] - card.used_mib
    assert old_mib > card.total_mib * 0.8

    run = controller.deploy(
        dflash_drafter=pair.drafter, dflash_calibrate=True, dflash_probe_max_tokens=assets.MAX_TOKENS
    ).succeeded()

    measured = measured_by(run, host)
    run.says("Started early: yes.")
    assert min(measured.acceptance_length, measured.batch_acceptance_length) > pair.config["block_size"] / 2
    assert measured.vram_mib_before == pytest.approx(old_mib, rel=0.02)
    assert measured.vram_mib == pytest.approx(used_by_uuid()[card.uuid] - card.used_mib, rel=0.02)
    config = json.loads((host.drafter_folder() / "config.json").read_text())
    assert config["dflash_config"]["target_layer_ids"] == pair.config["dflash_config"]["target_layer_ids"]

    assert controller.rollback().succeeded().row("gpu1")["result"] == "rolled back"
    assert (host.engine(), host.server().argv()) == ("vllm", old_argv)


def write_qwen_27b(folder):
    """Its config and its size are true. Its tokenizer knows only bytes, and vLLM makes up its weights."""
    import tokenizers

    lay_out_target(HEADLINE, folder)
    write_sparse(folder / "model.safetensors", {"model.norm.weight": [QWEN_27B_MIB << 19]})
    settings = read(HEADLINE, "target_tokenizer_config")
    words = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    words += [f"Ġw{number}" for number in range(len(words), min(map(int, settings["added_tokens_decoder"])))]
    tokenizer = tokenizers.ByteLevelBPETokenizer({word: number for number, word in enumerate(words)}, [])
    tokenizer.add_special_tokens([token["content"] for token in settings["added_tokens_decoder"].values()])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text("{% for turn in messages %}{{ turn.content }}{% endfor %}")
    patches = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "processor_class": "Qwen3VLProcessor"}
    for name, kind, least, most in (
        ("preprocessor", {"image_processor_type": "Qwen2VLImageProcessor"}, 1 << 16, 1 << 24),
        ("video_preprocessor", {"video_processor_type": "Qwen3VLVideoProcessor"}, 1 << 12, 24 << 20),
    ):
        size = {"shortest_edge": least, "longest_edge": most}
        (folder / f"{name}_config.json").write_text(json.dumps({**patches, **kind, "size": size}))
    return folder


@pytest.mark.skipif(not HEADLINE.is_dir(), reason="needs the published configs in ../shared")
def test_qwen_27b_gets_the_cache_that_was_planned(controller, host, env, card, tmp_path):
    if card.total_mib < 80_000:
        pytest.skip("it needs a GPU of 80 GB")
    write_headline_sized_drafter(drafter := tmp_path / "drafter.safetensors")

    run = controller.deploy(
        dflash_target=write_qwen_27b(tmp_path / "target"),
        dflash_drafter=drafter,
        dflash_drafter_config=read(HEADLINE, "draft_config"),
        dflash_port=host.port,
        dflash_gpus=[card.uuid],
        dflash_vllm_env=env,
        dflash_vllm_args={"load-format": "dummy", **NO_FLASHINFER_ARGS},
        dflash_probe_max_tokens=32,
        dflash_min_acceptance=1,
    ).succeeded()

    measured = measured_by(run, host)
    blocks, at_once = map(int, re.search(r"(\d+) blocks \(.*\) by the estimate, for (\d+)", run.output).groups())
    assert blocks == pytest.approx(measured.cache_blocks, rel=0.1)
    assert measured.ran_at_once == min(at_once, measured.concurrency)
