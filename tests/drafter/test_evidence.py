"""Each field comes from the best evidence, and a guess is called a guess."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.known import Identity
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.plugin_utils._actions.drafter_config import known_drafters
from benchmarks import corpus
from tests.support.cli import cli
from tests.support.models import TARGET, drafter_shapes, listing, write_sparse, write_target, write_weights
from tests.support.shared import OURS, cases

SLIDING, FULL = "sliding_attention", "full_attention"
SHAPES_27B = drafter_shapes(hidden=5120, mlp=17408, layers=5, heads=32, kv_heads=8, head=128, taps=5)
QWEN_27B = {
    "model_type": "qwen3_5",
    "text_config": {
        "model_type": "qwen3_5_text",
        "hidden_size": 5120,
        "num_hidden_layers": 64,
        "vocab_size": 248320,
        "rope_parameters": {"rope_theta": 10000000, "rope_type": "default", "partial_rotary_factor": 0.25},
    },
}
UNCONVENTIONAL = {
    *("target_layer_ids", "mask_token_id", "block_size", "rope_theta", "layer_types", "sliding_window"),
    *("rms_norm_eps", "max_position_embeddings"),
}
HEADLINE_SHA256 = "e0c050b34798d32728a164d2c3f1681746ff85c11945701b0205b654e2f1fdbe"
PUBLISHED = {"rope_theta": 500, "block_size": 8, "dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 2, 11]}}


def facts(config=TARGET):
    return {"name": "target", "config": config, "mask_token_id": None}


@pytest.mark.parametrize("mode", corpus.MODES)
@pytest.mark.parametrize("folder", cases("drafters/*/"))
def test_no_published_drafter_is_wrong_in_silence(folder, mode, tmp_path):
    score = corpus.score(folder, mode, tmp_path)
    assert (score.silently_wrong, score.needless_guesses) == ([], [])
    # No table has our made-up drafters. One keeps every convention, and the other none.
    if folder.is_relative_to(OURS):
        wrong = {name for name, right in score.right.items() if not right}
        assert wrong == (UNCONVENTIONAL if folder.name == "uneven" else set())
    elif mode == "table and repo id":
        assert all(score.right.values()), score.right


@pytest.mark.parametrize("folder", cases("drafters/*/"))
def test_a_published_config_survives_in_any_layout(folder, tmp_path):
    published = corpus.read(folder, "draft_config")
    sources = Sources(shipped=published)
    rebuilt = rebuild(corpus.read(folder, "tensors"), facts(corpus.read(folder, "target_config")), sources)
    assert corpus.as_vllm_reads(published).items() <= corpus.as_vllm_reads(rebuilt.config).items()


@pytest.mark.parametrize(
    ("file", "target_name", "flags", "window"),
    [
        ("dflash-q36-27b.safetensors", "target", [], 2048),
        ("Qwen3.6-27B-DFlash/model.safetensors", "target", [], 2048),
        ("x.safetensors", "Qwen3.6-27B-FP8", [], 2048),
        ("x.safetensors", "target", [], None),
        ("dflash-q35-27b.safetensors", "target", [], None),
        ("dflash-q36-27b.safetensors", "target", ["--no-known"], None),
    ],
)
def test_the_two_27b_drafters_are_told_apart_as_a_guess(config, tmp_path, file, target_name, flags, window):
    target = write_target(tmp_path / target_name, **QWEN_27B)
    report = config(write_sparse(tmp_path / "d" / file, SHAPES_27B), *flags, target=target).json
    assert report["config"]["sliding_window"] == window
    assert report["config"]["layer_types"] == [SLIDING if window else FULL] * 4 + [FULL]
    assert report["config"]["dflash_config"] == {"mask_token_id": 248070, "target_layer_ids": [1, 16, 31, 46, 61]}
    assert "partial_rotary_factor" not in json.dumps(report["config"])
    assert {"sliding_window", "mask_token_id", "target_layer_ids"} <= set(report["guessed"])


@pytest.mark.parametrize(("name", "rope_type"), [("Qwen3.5-35B-A3B-DFlash", None), ("Qwen3.6-35B-A3B-DFlash", "yarn")])
def test_the_first_35b_drafters_are_told_apart_by_name(name, rope_type):
    shapes = drafter_shapes(hidden=2048, mlp=6144, layers=8, heads=32, kv_heads=4, head=128, taps=5)
    target = facts({**QWEN_27B["text_config"], "hidden_size": 2048, "num_hidden_layers": 40})
    sources = Sources(table=known_drafters(), identity=Identity(f"/{name}/model.safetensors", None, 1, str))
    assert (rebuild(listing(shapes), target, sources).config["rope_scaling"] or {}).get("rope_type") == rope_type


def test_only_a_checksum_makes_the_table_certain():
    def guessed(size, checksum):
        sources = Sources(table=known_drafters(), identity=Identity("/x.safetensors", None, size, checksum))
        return rebuild(listing(SHAPES_27B), facts(QWEN_27B), sources).guessed

    assert guessed(3460432504, lambda: HEADLINE_SHA256) == []
    assert "mask_token_id" in guessed(3460432504, lambda: "0" * 64)
    assert "mask_token_id" in guessed(1, lambda: pytest.fail("a file of another size was hashed"))


def test_a_name_never_outranks_the_shapes(config, drafter):
    renamed = drafter.rename(drafter.with_name("dflash-q36-27b.safetensors"))
    report = config(renamed).json
    assert "known" not in json.dumps(report["fields"])
    assert report["config"]["dflash_config"]["target_layer_ids"] == [1, 5, 9]


def test_a_known_drafter_is_refused_for_a_target_of_another_depth():
    deeper = facts({**QWEN_27B["text_config"], "num_hidden_layers": 80})
    sources = Sources(table=known_drafters(), identity=Identity("/dflash-q36-27b.safetensors", None, 1, str))
    with pytest.raises(DeployError, match=r"another target .* with 64 layers"):
        rebuild(listing(SHAPES_27B), deeper, sources)


def test_an_override_beats_a_shipped_config_which_beats_the_rules(config, drafter):
    drafter.with_name("config.json").write_text(json.dumps({**PUBLISHED, "auto_map": {"AutoModel": "own.Code"}}))
    report = config(drafter, "--set", "dflash_config.mask_token_id=9").json
    assert report["config"]["dflash_config"] == {"mask_token_id": 9, "target_layer_ids": [0, 2, 11]}
    assert (report["config"]["rope_theta"], report["config"]["block_size"]) == (500, 8)
    assert "auto_map" not in report["config"]
    assert report["guessed"] == ["hidden_act", "max_position_embeddings", "rms_norm_eps"]


def test_a_config_in_a_folder_of_several_drafters_is_nobodys(config, drafter):
    drafter.with_name("config.json").write_text(json.dumps(PUBLISHED))
    write_weights(drafter.with_name("another.safetensors"), drafter_shapes())
    assert config(drafter).json["config"]["block_size"] == 16


@pytest.mark.parametrize("text", ["Access to model z-lab/x is restricted.", "<!DOCTYPE html>", json.dumps(TARGET)])
def test_a_config_json_that_is_not_the_drafters_is_passed_over(config, drafter, text):
    drafter.with_name("config.json").write_text(text)
    said = config(drafter)
    assert "block_size" in said.json["guessed"]
    assert "so it is not used" in said.err


def test_a_sibling_gives_guesses_where_it_fits(config, drafter, tmp_path):
    sibling = {**PUBLISHED, "num_target_layers": 40, "hidden_size": 9}
    (tmp_path / "sibling.json").write_text(json.dumps(sibling))
    report = config(drafter, "--sibling", tmp_path / "sibling.json").json
    assert report["config"]["dflash_config"] == {"mask_token_id": 7, "target_layer_ids": [1, 5, 9]}
    assert report["fields"]["block_size"] == {"value": 8, "source": "sibling drafter", "guess": True}


def test_a_mask_id_is_asked_for_and_never_invented(config, drafter, tmp_path):
    unknown = write_target(tmp_path / "unknown", model_type="llama", vocab_size=49152)
    config(drafter, target=unknown).refused("No rule gives", "--set dflash_config.mask_token_id=")
    tokenizer = {"mask_token": "[M]", "added_tokens_decoder": {"12": {"content": "[M]"}}}
    (unknown / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    report = config(drafter, target=unknown).json
    assert (report["config"]["dflash_config"]["mask_token_id"], "mask_token_id" in report["guessed"]) == (12, True)


@pytest.mark.parametrize(
    ("setting", "expected", "guessed"),
    [
        ("sliding_window=64", [[SLIDING, FULL], 64, True], ["layer_types"]),
        (f'layer_types=["{FULL}","{SLIDING}"]', [[FULL, SLIDING], 2048, True], ["sliding_window"]),
        ("use_sliding_window=false", [[FULL, FULL], None, False], []),
    ],
)
def test_the_window_fields_move_together(config, drafter, setting, expected, guessed):
    names = ("layer_types", "sliding_window", "use_sliding_window")
    report = config(drafter, "--set", setting).json
    assert [report["config"][name] for name in names] == expected
    assert [name for name in names if name in report["guessed"]] == guessed


def test_overrides_are_understood_in_each_published_spelling(config, drafter):
    settings = ("mask_token_id=3", "dflash_config.block_size=4", "rope_parameters.rope_theta=5")
    report = config(drafter, *(f"--set={each}" for each in settings)).json
    rebuilt = report["config"]
    assert (rebuilt["dflash_config"]["mask_token_id"], rebuilt["block_size"], rebuilt["rope_theta"]) == (3, 4, 5)
    assert rebuilt["dflash_config"]["block_size"] == 4
    assert not {"mask_token_id", "block_size", "rope_theta"} & set(report["guessed"])


def test_a_mistyped_override_is_pointed_out(config, drafter):
    assert "Did you mean block_size?" in config(drafter, "--set", "blocksize=8").err


def test_the_config_goes_to_stdout_and_the_table_to_stderr(drafter, target):
    said = cli("config", drafter, "--target", target)
    assert said.json["num_key_value_heads"] == 2
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in said.err.splitlines() if line.strip()}
    assert (rows["head_dim"], rows["block_size"]) == ("8 tensor shapes", "16 GUESS: convention")


def test_the_table_fits_a_narrow_terminal(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    drafter = write_sparse(tmp_path / "d/dflash-q36-27b.safetensors", SHAPES_27B)
    said = cli("config", drafter, "--target", write_target(tmp_path / "Qwen3.6-27B", **QWEN_27B))
    lines = [" ".join(line.split()) for line in said.err.splitlines()]
    assert "sliding_window 2048 GUESS: known checkpoint" in lines
    assert "known checkpoint: z-lab/Qwen3.6-27B-DFlash, by name" in lines


@given(
    geometry=st.fixed_dictionaries(
        {
            **{name: st.integers(1, 64) for name in ("hidden", "mlp", "head")},
            **{name: st.integers(1, 8) for name in ("layers", "heads", "kv_heads", "taps")},
            "bias": st.booleans(),
        }
    ),
    extra_layers=st.integers(0, 90),
    prefix=st.sampled_from(["", "model.", "module.draft_model."]),
)
def test_any_geometry_round_trips(geometry, extra_layers, prefix):
    tensors = listing({prefix + name: shape for name, shape in drafter_shapes(**geometry).items()})
    depth = geometry["taps"] + extra_layers
    target = facts({**TARGET, "hidden_size": geometry["hidden"], "num_hidden_layers": depth})
    config = rebuild(tensors, target, Sources()).config
    ids = config["dflash_config"]["target_layer_ids"]
    assert geometry == {
        "hidden": config["hidden_size"],
        "mlp": config["intermediate_size"],
        "head": config["head_dim"],
        "layers": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "kv_heads": config["num_key_value_heads"],
        "taps": len(set(ids) & set(range(depth))),
        "bias": config["attention_bias"],
    }
