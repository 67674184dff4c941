"""Failures that people have reported in public, each caught while the old server still serves.

docs/testing.md links to the reports.
"""

import json

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Target
from ansible_collections.dflash.deploy.plugins.module_utils._operations.locate import Wanted, locate
from tests.support.cli import cli
from tests.support.models import drafter_shapes, listing, write_drafter, write_sparse, write_target
from tests.support.plans import DRAFTER, QWEN_27B, cards, options_of, plan

DFLASH2 = DRAFTER | {"architectures": ["DFlash2DraftModel"]}


def config(tmp_path, *flags, shapes=None, shipped=None, **target):
    drafter = tmp_path / "drafter/model.safetensors"
    write_sparse(drafter, shapes) if shapes else write_drafter(drafter)
    if shipped:
        drafter.with_name("config.json").write_text(json.dumps(shipped))
    return cli("config", drafter, "--target", write_target(tmp_path / "target", **target), "--json", *flags)


def test_a_drafter_that_was_never_downloaded(host):
    wanted = Wanted("drafter", "/models/DFlash", ["/models/DFlash"], on_controller=False, sha256=None)
    with pytest.raises(DeployError, match="/models/DFlash does not exist on the host"):
        locate(wanted, None, host.instance.layout.memo(), check_mode=False)


def test_a_mask_id_is_never_made_up(tmp_path):
    config(tmp_path, model_type="deepseek_v4", vocab_size=129280).refused("mask_token_id")


def test_layer_ids_from_the_usual_formula_are_called_a_guess(tmp_path):
    assert "target_layer_ids" in config(tmp_path).json["guessed"]


@pytest.mark.parametrize(
    "shipped",
    [
        {"rope_theta": 12345, "block_size": 8, "dflash_config": {}},
        {"rope_parameters": {"rope_theta": 12345}, "dflash_config": {"block_size": 8}},
    ],
    ids=["top level", "nested"],
)
def test_both_shapes_of_a_published_config_give_theta_and_the_block(tmp_path, shipped):
    shipped["dflash_config"].update(mask_token_id=5, target_layer_ids=[1, 2, 3])
    rebuilt = config(tmp_path, shipped=shipped).json["config"]
    assert (rebuilt["rope_theta"], rebuilt["block_size"]) == (12345, 8)


def test_theta_is_written_even_if_the_target_nests_it(tmp_path):
    assert config(tmp_path, rope_theta=None, rope_parameters={"rope_theta": 1e7}).json["config"]["rope_theta"] == 1e7


def test_a_vllm_that_would_run_sliding_layers_as_full_ones():
    assert "too old" in plan(staged={"vllm_version": "0.24.0"}).findings.problems[0]


def test_a_mixed_drafter_gets_the_v2_runner_where_there_are_two():
    name = "VLLM_USE_V2_MODEL_RUNNER"
    assert plan(staged={"vllm_version": "0.26.0"}).release.launch.env[name] == "1"
    assert name not in plan().release.launch.env
    assert name in plan(staged={"vllm_version": "0.26.0"}, vllm_env={name: 0}).findings.problems[0]


def test_float16_by_flag_or_by_the_checkpoints_default():
    gptq = {"text_config": QWEN_27B["text_config"] | {"dtype": "float16"}, "quantization_config": {"bits": 4}}
    staged = {"drafter_config": DFLASH2, "target_config": gptq}
    assert options_of(plan("--dtype half", staged=staged))["dtype"] == "bfloat16"
    assert "none of its tokens accepted" in plan(staged=staged, vllm_args={"dtype": "half"}).findings.problems[0]


def test_packed_tensors_are_refused_alone_and_warned_of_with_their_config(tmp_path):
    shapes, target = drafter_shapes(), Target(write_target(tmp_path / "target")).facts()
    described = rebuild(listing(shapes), target, Sources()).config
    described["quantization_config"] = {"quant_method": "compressed-tensors"}
    matrices = {name: shapes.pop(name) for name in list(shapes) if name.endswith("_proj.weight")}
    packed = {f"{name}_packed": [rows, columns // 8] for name, (rows, columns) in matrices.items()}
    tensors = listing(shapes) | listing(packed, "I32") | listing({f"{name}_scale": [1] for name in matrices})
    with pytest.raises(DeployError, match="packed quantised weights"):
        rebuild(tensors, target, Sources())
    assert any("is quantised" in each for each in rebuild(tensors, target, Sources(shipped=described)).notes)


def test_a_drafter_for_a_deeper_target(tmp_path):
    config(tmp_path, "--set", "dflash_config.target_layer_ids=[1, 17, 33]", num_hidden_layers=32).refused("33")


def test_a_token_budget_below_zero():
    options = options_of(plan("--max-running-requests 1024"))
    assert int(options["max-num-batched-tokens"]) >= 16 * 1024
    too_small = plan(staged={"vllm_version": "0.26.0"}, vllm_args={"max-num-batched-tokens": 2048})
    assert "need 4096" in too_small.findings.problems[0]


def test_an_fp8_cache_is_warned_of_and_easy_to_drop():
    assert "kv-cache-dtype: auto" in plan("--kv-cache-dtype fp8_e5m2").findings.warnings[0]
    assert plan("--kv-cache-dtype fp8_e5m2", vllm_args={"kv-cache-dtype": "auto"}).findings.warnings == []


def test_a_repos_name_never_outranks_the_shapes(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    shapes = drafter_shapes(hidden=5120, mlp=17408, layers=4, heads=32, kv_heads=8, head=128, taps=6)
    result = config(tmp_path, "--repo", "z-lab/Qwen3.6-27B-DFlash", shapes=shapes, **QWEN_27B).json
    assert (result["config"]["num_hidden_layers"], len(result["config"]["dflash_config"]["target_layer_ids"])) == (4, 6)
    assert "target_layer_ids" in result["guessed"]


def test_the_key_leaves_a_route_open_so_the_address_stays_private():
    planned = plan("--api-key k")
    assert (planned.release.endpoint.listen, "/invocations" in planned.findings.warnings[0]) == ("127.0.0.1", True)


def test_reasoning_content_becomes_reasoning():
    assert "`reasoning_content`" in plan("--reasoning-parser qwen3").findings.warnings[0]


def test_a_gpu_with_no_memory_figure_is_unknown_and_not_empty():
    planned = plan("", cards(None))
    assert (planned.findings.problems, "VRAM checks are skipped" in planned.vram[0]) == ([], True)
