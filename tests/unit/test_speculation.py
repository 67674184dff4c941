"""The options that DFlash depends on."""

import pytest

from tests.support.plans import DRAFTER, cards, options_of, plan


@pytest.mark.parametrize(
    ("changes", "oldest", "too_old"),
    [
        ({"layer_types": ["full_attention"]}, "0.20.0", "0.19.1"),
        ({"layer_types": ["sliding_attention"]}, "0.25.0", "0.24.0"),
        ({"dflash_config": {"sample_from_anchor": True}}, "0.33.0", "0.32.0"),
        ({}, "0.26.0", "0.25.1"),
        ({"architectures": ["DFlash2DraftModel"]}, "0.28.0rc1", "0.27.0"),
    ],
)
def test_the_oldest_vllm_for_each_drafter(changes, oldest, too_old):
    def problems(version):
        return plan(staged={"drafter_config": DRAFTER | changes, "vllm_version": version}).findings.problems

    assert problems(oldest) == problems("0.1.dev1+gabc") == problems(None) == []
    assert f"needs {oldest[:4]} or newer" in problems(too_old)[0]


def test_a_vllm_that_takes_only_numbers_for_gpus():
    def problems(version, **values):
        staged = {"drafter_config": DRAFTER | {"layer_types": ["full_attention"]}, "vllm_version": version}
        return plan("", cards(200_000), staged=staged, **values).findings.problems

    assert "choosing GPUs by UUID needs 0.24" in problems("0.23.0")[0]
    assert problems("0.24.0") == problems("0.23.0", vllm_env={"CUDA_VISIBLE_DEVICES": 0}) == []


@pytest.mark.parametrize(("size", "culprits"), [(2, []), (8, []), (3, ["target", "drafter"]), (16, ["target"])])
def test_tensor_parallelism_must_suit_both_models(size, culprits):
    problems = plan(f"--tp {size}").findings.problems
    assert [problem.partition("'s")[0].removeprefix("The ") for problem in problems] == culprits
    assert all("one of [1, 2, 4, 8]" in problem for problem in problems)


def test_no_pipeline_for_qwen3_5():
    assert "pipeline parallelism" in plan("--pp-size 2").findings.problems[0]


def test_a_card_without_bfloat16():
    turing = cards(200_000, architecture="Turing")
    assert "has no bfloat16" in plan("", turing).findings.warnings[0]
    assert "has no bfloat16" in plan("--dtype bfloat16", turing).findings.problems[0]


def test_more_draft_tokens_than_the_block_holds():
    planned = plan(vllm_args={"speculative-config": {"num_speculative_tokens": 20}, "max-num-seqs": 1000})
    assert "block holds only 15" in planned.findings.warnings[0]
    assert int(options_of(planned)["max-num-batched-tokens"]) > 21 * 1000


def test_a_small_server_keeps_vllms_own_budget():
    assert "max-num-batched-tokens" not in options_of(plan("--max-running-requests 4"))


def test_every_problem_is_found_in_one_pass():
    planned = plan(
        "--tp 3 --disaggregation-mode decode", cards(24_564), staged={"vllm_version": "0.21.0"}, probe_max_tokens=8
    )
    phrases = [
        "need 3 GPUs",
        "prefill and decode",
        "could not be measured",
        "too old",
        "target's",
        "drafter's",
        "not fit",
    ]
    assert [phrase in problem for phrase, problem in zip(phrases, planned.findings.problems, strict=True)] == [True] * 7
