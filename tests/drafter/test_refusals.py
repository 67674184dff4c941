"""Weights and configs that must never reach an outage."""

import json
import pickle

import numpy
import pytest
from safetensors.numpy import save_file

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from tests.drafter.test_evidence import facts
from tests.support.cli import cli
from tests.support.models import drafter_shapes, listing, random_tensors, write_target, write_weights

SHAPES = drafter_shapes()
LAYERS = {name: shape for name, shape in SHAPES.items() if name.startswith("layers.")}


def without(*names):
    return {name: shape for name, shape in SHAPES.items() if name not in names}


@pytest.mark.parametrize(
    ("shapes", "phrase"),
    [
        (without("layers.1.mlp.up_proj.weight"), "lacks layers.1.mlp.up_proj.weight"),
        (without("fc.weight"), "lacks fc.weight"),
        (without("hidden_norm.weight"), "lacks hidden_norm.weight"),
        ({**SHAPES, "layers.0.self_attn.q_proj.bias": [32]}, "lacks layers.0.self_attn.k_proj.bias"),
        ({**SHAPES, "d2t": [10]}, "lacks lm_head.weight"),
        ({**SHAPES, "markov_head.weight": [4]}, "has no place for"),
        ({**SHAPES, "layers.1.mlp.up_proj.weight": [8, 32]}, "its other tensors call for [48, 32]"),
        ({"model.embed_tokens.weight": [9, 32], **{f"model.{n}": s for n, s in LAYERS.items()}}, "a whole model"),
        ({"fc.weight": [32, 96], "midlayer.hidden_norm.weight": [32], "d2t": [9]}, "an EAGLE head"),
        ({"fc.weight": [32, 64], "layers.0.mlp.up_proj.weight": [48, 32]}, "an EAGLE head"),
        ({"base_model.model.layers.0.self_attn.q_proj.lora_A.weight": [4, 32]}, "a LoRA"),
        ({}, "no DFlash drafter"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_wrong_tensors(config, tmp_path, shapes, phrase):
    weights = write_weights(tmp_path / "w.safetensors", shapes)
    config(weights).refused(phrase)
    cli("check", weights).refused(phrase)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 3\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><title>Sign in</title>", "saved web page"),
        (b"Access to model z-lab/x is restricted. You must be authenticated.", "a refusal from the server"),
        (b'{"error":"Invalid username or password."}', "a refusal from the server"),
        (b"403 Forbidden", "a refusal from the server"),
        (b"Found. Redirecting to https://cdn.example.com/x", "curl -L"),
        (b"GGUF\x03\0\0\0" + bytes(64), "GGUF"),
        (b"PK\x03\x04" + bytes(64), "pickle"),
        (pickle.dumps({"fc.weight": 1}), "pickle"),
        (bytes(5000), "unfinished download"),
        ((10**12).to_bytes(8, "little") + b'{"a"', "above the limit of 100,000,000"),
        ((500).to_bytes(8, "little") + b'{"a"', "at least 496 bytes are missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_weights(config, drafter, content, phrase):
    drafter.write_bytes(content)
    config(drafter).refused(str(drafter), phrase)


def test_a_truncated_download_says_how_much_is_missing(config, drafter):
    drafter.write_bytes(drafter.read_bytes()[:-1234])
    config(drafter).refused("1,234 bytes are missing")


def test_missing_and_overlapping_files(config, tmp_path):
    first = write_weights(tmp_path / "shards/model-00001-of-00002.safetensors", LAYERS)
    config(first.parent).refused("lacks model-00002-of-00002.safetensors")
    for name in ("a", "b"):
        write_weights(tmp_path / f"two/{name}.safetensors", SHAPES)
    config(tmp_path / "two").refused("a.safetensors and b.safetensors", "both hold")
    (tmp_path / "two/model.safetensors.index.json").write_text('{"weight_map": {"fc.weight": "c.safetensors"}}')
    config(tmp_path / "two").refused("lacks c.safetensors")
    config(tmp_path / "absent").refused("does not exist")


def test_a_drafter_for_another_target(config, drafter, tmp_path):
    config(drafter, target=write_target(tmp_path / "wide", hidden_size=48)).refused("hidden size is 32")
    config(drafter, target=write_target(tmp_path / "flat", num_hidden_layers=2)).refused("reads 3 layers")
    own_vocabulary = write_weights(tmp_path / "own.safetensors", {**SHAPES, "embed_tokens.weight": [100, 32]})
    config(own_vocabulary).refused("vocabulary has 100 tokens")
    drafter.with_name("config.json").write_text('{"dflash_config": {}, "num_target_layers": 36}')
    config(drafter).refused("another target", "num_target_layers is 36")


@pytest.mark.parametrize(
    ("setting", "phrase"),
    [
        ("hidden_size=64", "hidden_size is 64, but the tensors say 32"),
        ("num_hidden_layers=3", "the tensors say 2"),
        ("dflash_config.target_layer_ids=[1,2]", "has 2 entries, but the tensors need 3"),
        ("dflash_config.target_layer_ids=[1,2,12]", "in the range 0 to 11"),
        ("dflash_config.target_layer_ids=[-1,2,3]", "in the range 0 to 11"),
        ("dflash_config.mask_token_id=151936", "in the range 0 to 151935"),
        ('dflash_config.mask_token_id="4"', "must be a token id"),
        ("rope_theta=NaN", "a positive number"),
        ("hidden_size=32.0", "the tensors say 32"),
        ('hidden_act="SiLU "', "must be a name in lower case"),
        ("dtype=5", "must be a name"),
        ("rope_parameters=3", "a dict with a rope_type"),
        ("rope_scaling.factor=8", "a dict with a rope_type"),
        ("aux_hidden_state_layer_ids=3", "must be a rising list"),
        ('sample_from_anchor="false"', "must be true or false"),
        ("add_swa_attention_sink_bias=true", "the weights hold no tensors for it"),
        ('quantization_config.quant_method="fp8"', "the tensors are not quantised"),
        ("dflash_config=3", "must be a dict"),
        ("block_size", "not a dotted key and a JSON value"),
        ("block_size=eight", "not a dotted key and a JSON value"),
    ],
)
def test_overrides_that_cannot_be_right(config, drafter, setting, phrase):
    config(drafter, "--set", setting).refused(phrase)


def test_packed_weights_need_a_config(config, drafter):
    tensors = random_tensors(SHAPES)
    for name in [name for name in tensors if name.endswith("_proj.weight")]:
        rows, columns = tensors.pop(name).shape
        tensors[f"{name}_packed"] = numpy.ones((rows, columns // 8), numpy.int32)
        tensors[f"{name}_scale"] = numpy.ones((rows, 1), numpy.float16)
    described = {**config(drafter).json["config"], "quantization_config": {"quant_method": "compressed-tensors"}}
    save_file(tensors, drafter)
    config(drafter).refused("packed quantised weights")

    drafter.with_name("config.json").write_text(json.dumps(described))
    assert config(drafter).json["config"] == described


def test_quantised_weights_are_held_to_their_config_and_need_their_scales(config, drafter):
    described = {**config(drafter).json["config"], "quantization_config": {"quant_method": "fp8"}}
    matrices = {name: shape for name, shape in SHAPES.items() if name.endswith("_proj.weight")}
    tensors = listing(SHAPES) | listing(matrices, "F8_E4M3") | listing({f"{name}_scale": [1] for name in matrices})
    with pytest.raises(DeployError, match="intermediate_size is 64, but the tensors say 48"):
        rebuild(tensors, facts(), Sources(shipped={**described, "intermediate_size": 64}))
    del tensors["layers.1.mlp.up_proj.weight_scale"]
    with pytest.raises(DeployError, match=r"lacks the scales of its quantised layers\.1\.mlp\.up_proj"):
        rebuild(tensors, facts(), Sources(shipped=described))


def test_check_misses_no_layer_that_a_config_counts(drafter):
    drafter.with_name("config.json").write_text('{"dflash_config": {}, "num_hidden_layers": 3}')
    cli("check", drafter).refused("has 2 layers", "says 3")


@pytest.mark.parametrize("dtype", [numpy.float16, numpy.float32, numpy.float64])
@pytest.mark.parametrize("value", [numpy.nan, numpy.inf, -numpy.inf])
def test_values_that_are_not_finite(drafter, dtype, value):
    tensors = {name: tensor.astype(dtype) for name, tensor in random_tensors(SHAPES).items()}
    tensors["fc.weight"][0, :2] = numpy.finfo(dtype).max, numpy.finfo(dtype).min
    save_file(tensors, drafter)
    assert cli("check", drafter).status == 0
    tensors["fc.weight"][-1, -1] = value
    save_file(tensors, drafter)
    cli("check", drafter).refused("fc.weight holds NaN or infinity")


def test_the_hole_of_an_unfinished_download(tmp_path):
    weights = write_weights(tmp_path / "w.safetensors", drafter_shapes(mlp=8192))
    with weights.open("r+b") as file:
        file.seek(3_000_001)
        file.write(bytes(200_000))
    cli("check", weights).refused("zero-filled from byte 3,00")


def test_zeros_that_training_leaves_are_no_hole(drafter):
    tensors = random_tensors(
        {**drafter_shapes(bias=True), "embed_tokens.weight": [9000, 32], "lm_head.weight": [9, 32]}
    )
    tensors["d2t"] = numpy.zeros(9, numpy.int64)
    tensors["embed_tokens.weight"][-1000:] = tensors["layers.0.self_attn.k_proj.bias"][:] = 0
    tensors["fc.weight"][3] = 0
    save_file(tensors, drafter)
    assert "A whole DFlash drafter" in cli("check", drafter).out
