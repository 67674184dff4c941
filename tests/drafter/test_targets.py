"""Targets' configs and tokenizers, as their publishers write them."""

import json

import pytest

from tests.drafter.test_evidence import QWEN_27B, SHAPES_27B
from tests.support.models import TARGET, write_sparse, write_target

SIZES = {"hidden_size": 32, "num_hidden_layers": 12}
ADDED = {"added_tokens": [{"id": 3, "content": "<s>"}, {"id": 12, "content": "[MASK]"}, {"id": 13, "content": "[M]"}]}


@pytest.mark.parametrize(
    ("published", "vocabulary", "mask", "block"),
    [
        ({"model_type": "qwen3_omni_moe", "thinker_config": {"text_config": TARGET}}, 151936, 151669, 16),
        ({"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", **SIZES}}, 262208, 4, 16),
        ({"model_type": "gpt_oss", "vocab_size": 201088, **SIZES}, 201088, 200000, 8),
        (
            {"model_type": "kimi_k25", "vocab_size": 163840, "text_config": {**SIZES, "vocab_size": None}},
            163840,
            163838,
            8,
        ),
    ],
)
def test_the_language_model_is_found(config, drafter, target, published, vocabulary, mask, block):
    (target / "config.json").write_text(json.dumps(published))
    rebuilt = config(drafter).json["config"]
    assert (rebuilt["vocab_size"], rebuilt["dflash_config"]["mask_token_id"]) == (vocabulary, mask)
    assert rebuilt["block_size"] == block


@pytest.mark.parametrize(
    ("files", "mask"),
    [
        ({"tokenizer.json": ADDED}, 12),
        ({"tokenizer.json": ADDED, "tokenizer_config.json": {"mask_token": "[M]"}}, 13),
        ({"added_tokens.json": {"[M]": 14}, "special_tokens_map.json": {"mask_token": {"content": "[M]"}}}, 14),
    ],
)
def test_the_tokenizers_mask_in_any_of_its_files(config, drafter, tmp_path, files, mask):
    target = write_target(tmp_path / "other", model_type="glm4", vocab_size=151552)
    for name, document in files.items():
        # What follows the added tokens is never parsed.
        tail = ', "model": {"vocab": ' if name == "tokenizer.json" else "}"
        (target / name).write_text(json.dumps(document)[:-1] + tail)
    assert config(drafter, target=target).json["config"]["dflash_config"]["mask_token_id"] == mask


def test_another_json_file_is_not_swapped_for_the_config_beside_it(config, drafter, target):
    (target / "config-27b.json").write_text(json.dumps(QWEN_27B))
    config(drafter, target=target / "config-27b.json").refused("holds it as config.json")
    assert config(drafter, target=target / "config.json").status == 0


@pytest.mark.parametrize(("name", "warned"), [("Qwen3.5-27B", True), ("Qwen3.6-27B", False)])
def test_a_drafter_for_another_release_of_the_target_is_pointed_out(config, tmp_path, name, warned):
    drafter = write_sparse(tmp_path / "d/dflash-q36-27b.safetensors", SHAPES_27B)
    said = config(drafter, target=write_target(tmp_path / name, **QWEN_27B))
    assert (said.status, "does not look like Qwen/Qwen3.6-27B" in said.err) == (0, warned)
