"""The VRAM sum."""

import json
import re

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._planning.shape import Shape
from tests.support.plans import QWEN_27B, cards, options_of, plan
from tests.support.shared import cases

H100, A6000, RTX_4090 = 81_559, 49_140, 24_564
SHORT = "--context-length 32768"


def test_only_one_layer_in_four_keeps_a_kv_cache():
    assert Shape.of(QWEN_27B).kv_values(1000, tensor_parallel=1) == 1000 * 16 * 2 * 4 * 256


def test_an_omni_model_and_a_sparse_gemma_config_are_read_as_for_their_drafters():
    assert Shape.of({"thinker_config": QWEN_27B}).kv_values(1000, tensor_parallel=1) == 1000 * 16 * 2 * 4 * 256
    assert Shape.of({"text_config": {"model_type": "gemma3_text"}}).context == 131072


@pytest.mark.parametrize("path", cases("drafters/*/target_config.json"))
def test_every_published_target_has_a_cache_that_grows_with_the_context(path):
    shape = Shape.of(json.loads(path.read_text()))
    assert 0 < shape.kv_values(4096, 8) <= shape.kv_values(4096, 1) < shape.kv_values(8192, 1)


@pytest.mark.parametrize(
    ("config", "values"),
    [
        ({"num_hidden_layers": 2, "num_attention_heads": 8, "hidden_size": 64}, 2 * 100 * 2 * 4 * 8),
        ({"num_hidden_layers": 2, "kv_lora_rank": 512, "qk_rope_head_dim": 64}, 2 * 100 * 576),
        (
            {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 10, "num_key_value_heads": 1}
            | {"head_dim": 8, "global_head_dim": 16},
            10 * 2 * 8 + 100 * 2 * 16,
        ),
    ],
    ids=["plain", "latent", "sliding, with a repeated head"],
)
def test_attention_layouts_on_two_gpus(config, values):
    assert Shape.of(config).kv_values(100, tensor_parallel=2) == values


@pytest.mark.parametrize("hidden", [False, True], ids=["traced", "in a container"])
def test_the_old_servers_memory_counts_as_free(hidden):
    planned = plan(SHORT, cards(H100, old=44_000, hidden=hidden))
    assert planned.vram == [
        "target 51.7 + drafter 3.2 + KV cache for 32768 tokens 4.4 + overhead 3.0 = 62.4 GiB on each GPU",
        "GPU 0, card: 79.6 - 0.0 held by others = 79.6 GiB free after the stop",
    ]
    assert (planned.findings.problems, planned.findings.warnings) == ([], [])
    assert options_of(planned)["gpu-memory-utilization"] == "0.92"


def test_other_processes_keep_theirs():
    assert options_of(plan(SHORT, cards(H100, old=44_000, others=10_000)))["gpu-memory-utilization"] == "0.86"
    (problem,) = plan(SHORT, cards(H100, old=44_000, others=30_000)).findings.problems
    assert "the 29.3 GiB that other processes hold" in problem


def test_a_close_fit_is_a_warning_and_gets_more_of_the_card():
    planned = plan("", cards(H100, old=44_000))
    assert planned.findings.problems == []
    assert planned.findings.warnings[0].startswith("The fit is close: it needs about 77.3 GiB")
    assert options_of(planned)["gpu-memory-utilization"] == "0.97"


def test_the_context_that_is_offered_does_fit():
    gpus, fp8 = cards(A6000, old=44_000), {"target_mib": 33_000}
    (problem,) = plan("", gpus, staged=fp8).findings.problems
    context = int(re.search(r"max-model-len: (\d+)", problem)[1])
    for length, fits in ((context, True), (context + 1024, False)):
        findings = plan("", gpus, staged=fp8, vllm_args={"max-model-len": length}).findings
        assert (findings.problems, not findings.warnings) == ([], fits)


@pytest.mark.parametrize(
    ("vllm_args", "refused"),
    [
        ({}, True),
        ({"quantization": "fp8"}, False),
        ({"cpu-offload-gb": 20}, False),
        ({"quantization": "fp8", "gpu-memory-utilization": 0.3}, True),
        ({"quantization": "fp8", "kv-cache-memory-bytes": "40G"}, True),
    ],
)
def test_options_that_change_the_sum(vllm_args, refused):
    assert bool(plan(SHORT, cards(A6000), vllm_args=vllm_args).findings.problems) == refused


def test_a_share_that_is_not_free_stops_only_an_older_vllm():
    gpus, vllm_args = cards(H100, old=44_000, others=10_000), {"gpu-memory-utilization": 0.95}
    assert "lower it to 0.86" in plan(SHORT, gpus, vllm_args=vllm_args).findings.warnings[0]
    assert plan(SHORT, gpus, staged={"vllm_version": "0.30.0"}, vllm_args=vllm_args).findings.problems


def test_a_neighbour_that_grows_causes_no_restart_but_a_removed_option_does():
    first = plan(SHORT, cards(H100, others=8_000)).release
    assert plan(gpus=cards(H100, old=70_000, others=10_000), old=first).release == first
    fixed = plan(SHORT, cards(H100), vllm_args={"gpu-memory-utilization": 0.85}).release
    assert plan(gpus=cards(H100, old=70_000), old=fixed).release.id != fixed.id


def test_a_hybrid_model_gets_no_more_sequences_than_its_cache_has_states_for():
    assert options_of(plan(SHORT, cards(H100)))["max-num-seqs"] == "108"
    assert options_of(plan(f"{SHORT} --max-running-requests 4", cards(H100)))["max-num-seqs"] == "4"


def test_a_neighbour_that_leaves_causes_no_restart():
    small = {"target_mib": 45_000}
    first = plan(SHORT, cards(H100, old=44_000, others=20_000), staged=small)
    assert "max-num-batched-tokens" not in options_of(first)
    assert "max-num-batched-tokens" in options_of(plan(SHORT, cards(H100), staged=small))
    assert plan(gpus=cards(H100, old=60_000), old=first.release, staged=small).release == first.release


def test_files_that_are_quantised_already_do_not_shrink_again():
    planned = plan(f"{SHORT} --quantization modelopt_fp4", cards(RTX_4090), staged={"target_mib": 28_672})
    assert planned.vram[0].startswith("target 28.0 ")
    assert planned.findings.problems[0].startswith("It does not fit")


def test_weights_and_cache_that_overfill_the_card_are_not_called_close():
    findings = plan("", cards(H100), staged={"target_mib": 59_000}).findings
    assert (findings.problems, findings.warnings[0].partition(":")[0]) == ([], "It will probably not fit")


def test_more_inherited_sequences_than_a_hybrid_model_has_blocks_for():
    assert "max-num-seqs: 108" in plan(f"{SHORT} --max-running-requests 512", cards(H100)).findings.warnings[0]
