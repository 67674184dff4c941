"""Overrides and published configs mean to us what they mean to vLLM."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.checks import CHECKED_FIELDS
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.known import Identity
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged, nested
from ansible_collections.dflash.deploy.plugins.plugin_utils._actions.drafter_config import known_drafters
from tests.drafter.test_evidence import FULL, HEADLINE_SHA256, PUBLISHED, QWEN_27B, SHAPES_27B, SLIDING, facts
from tests.support.cli import cli
from tests.support.models import TARGET, drafter_shapes, listing

SHAPES = drafter_shapes()
DFLASH2 = {
    **SHAPES,
    **{f"layers.{n}.{name}_conv.base_kernel": [2, 2, 32] for n in (0, 1) for name in ("attention", "mlp")},
    **{f"layers.{n}.{name}_conv.kernel_projection.weight": [8, 32] for n in (0, 1) for name in ("attention", "mlp")},
    **{f"candidate_selector.{name}_codebook": [151936, 4] for name in ("predecessor", "successor")},
    "candidate_selector.hidden_projection.weight": [4, 32],
}
SPECULATORS = {**SHAPES, "embed_tokens.weight": [151936, 32], "lm_head.weight": [99, 32], "d2t": [99]}
YARN = {"rope_type": "yarn", "factor": 32}


def rebuilt(shapes=SHAPES, target=TARGET, **sources):
    return rebuild(listing(shapes), facts(target), Sources(**sources))


def published(own=(), **top):
    return {**PUBLISHED, "dflash_config": {**PUBLISHED["dflash_config"], **dict(own)}, **top}


def attention(config):
    """Return each layer's window and whether it is causal, by the rules of vLLM's qwen3_dflash.py."""
    own, types = config["dflash_config"], config["layer_types"]
    window = own.get("swa_window_size", config["sliding_window"] if config["use_sliding_window"] else None)
    stated = [value for value in (config.get("is_causal"), own.get("causal")) if value is not None]
    all_slide = own.get("use_swa") and SLIDING not in types
    return [(window if all_slide or kind == SLIDING else "full", [*stated, kind == SLIDING][0]) for kind in types]


def test_guesses_saved_beside_the_weights_stay_guesses(config, drafter, target):
    first, saved = config(drafter).json, drafter.with_name("config.json")
    saved.write_text(cli("config", drafter, "--target", target).out.replace('"block_size": 16', '"block_size": 4'))
    again = config(drafter)
    assert (again.json["guessed"], again.json["config"]["block_size"]) == (first["guessed"], 4)
    assert "was rebuilt earlier" in again.err
    saved.write_text(json.dumps({**first["config"], "dflash_deploy_guessed": False}))
    assert config(drafter).json["guessed"] == []


def test_the_hub_outranks_saved_guesses():
    result = rebuilt(shipped=rebuilt().config, hub=PUBLISHED)
    assert result.config["dflash_config"] == PUBLISHED["dflash_config"]


def test_the_checksum_shows_up_a_siblings_config_beside_the_weights():
    def notes(shipped):
        identity = Identity("/x.safetensors", None, 3460432504, lambda: HEADLINE_SHA256)
        target = {**QWEN_27B, "output_gate_type": "swish"}
        return rebuilt(SHAPES_27B, target, shipped=shipped, table=known_drafters(), identity=identity)

    own = notes(None).config
    assert notes(own).notes == []
    [note] = notes({**own, "layer_types": [FULL] * 5, "sliding_window": None}).notes
    assert "Qwen3.6-27B-DFlash" in note
    assert "in sliding_window, layer_types." in note


SWA = {"use_swa": True, "swa_window_size": 64}
SPECULATORS_CONFIG = {
    "aux_hidden_state_layer_ids": [1, 3, 12],
    "transformer_layer_config": {
        "rope_theta": 500,
        "layer_types": [SLIDING, FULL],
        "sliding_window": 64,
        "use_sliding_window": False,
    },
}


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        ({"shipped": published(SWA, layer_types=None)}, [(64, False)] * 2),
        ({"shipped": published(SWA, layer_types=[FULL] * 2, use_sliding_window=False)}, [(64, False)] * 2),
        ({"shipped": published({**SWA, "causal": True})}, [(64, True)] * 2),
        ({"shipped": published(SWA), "overrides": {"use_sliding_window": False}}, [("full", False)] * 2),
        (
            {"shipped": published(use_sliding_window=True, sliding_window=64, max_window_layers=1)},
            [("full", False), (64, True)],
        ),
        ({"shipped": SPECULATORS_CONFIG}, [(64, False), ("full", False)]),
        (
            {"shipped": SPECULATORS_CONFIG, "overrides": {"sliding_window_non_causal": False}},
            [(64, True), ("full", True)],
        ),
        ({"overrides": {"sliding_window": 64, "transformer_layer_config": {}}}, [(64, True), ("full", False)]),
        ({"shapes": DFLASH2}, [(2048, False)] * 2),
        ({"shapes": DFLASH2, "overrides": {"dflash_config": {"causal": True}}}, [(2048, True)] * 2),
    ],
)
def test_each_layer_attends_as_the_evidence_says(sources, expected):
    assert attention(rebuilt(**sources).config) == expected


def test_causality_is_shown_as_a_guess_where_a_layer_slides():
    assert "is_causal" not in rebuilt().fields
    result = rebuilt(overrides={"sliding_window": 64})
    assert result.fields["is_causal"].guess
    assert "is_causal" not in [*result.config, *result.guessed]


@pytest.mark.parametrize(
    ("rope", "theta", "scaling"),
    [
        ({"rope_scaling": {**YARN, "rope_theta": 9}}, 9, YARN),
        ({"rope_scaling": YARN, "rope_parameters": {"rope_type": "default"}}, 500, YARN),
        ({"rope_scaling": None, "rope_parameters": {**YARN, "rope_theta": 9}}, 9, YARN),
        ({"rope_scaling": {"type": "default"}, "rope_parameters": None}, 500, None),
    ],
)
def test_rope_settings_rank_as_in_transformers(rope, theta, scaling):
    config = rebuilt(shipped=published(**rope)).config
    assert (config["rope_theta"], config["rope_scaling"]) == (theta, scaling)


def test_overriding_part_of_a_guess_leaves_a_guess():
    target = {**TARGET, "model_type": "gpt_oss", "vocab_size": 201088, "rope_scaling": YARN}
    part = rebuilt(target=target, overrides={"rope_scaling": {"factor": 8}})
    assert (part.config["rope_scaling"], "rope_scaling" in part.guessed) == ({**YARN, "factor": 8}, True)
    assert "rope_scaling" not in rebuilt(target=target, overrides={"rope_scaling": YARN}).guessed


def test_a_trainers_nulls_and_class_names_are_no_obstacle():
    odd = published(head_dim=None, mask_token_id=None, model_type="dflash", architectures=["Qwen3DFlashModel"])
    assert rebuilt(shipped=odd).config == rebuilt(shipped=PUBLISHED).config


def test_exponents_that_yaml_reads_as_text():
    config = rebuilt(overrides={"rope_theta": "1e7", "rms_norm_eps": "1e-5"}).config
    assert (config["rope_theta"], config["rms_norm_eps"]) == (10_000_000, 0.00001)


def test_an_override_at_the_wrong_level_is_pointed_out():
    notes = rebuilt(overrides={"causal": True, "dflash_config": {"sliding_window": 64}, "is_neox_style": False}).notes
    assert [note.split("Did you mean ")[1] for note in notes] == ["dflash_config.causal?", "sliding_window?"]


def test_a_siblings_ids_are_left_where_they_are_out_of_range():
    result = rebuilt(sibling=published({"mask_token_id": 248070, "target_layer_ids": [1, 16, 31]}))
    assert (result.config["dflash_config"], result.config["block_size"]) == (rebuilt().config["dflash_config"], 8)


def test_a_wider_target_is_accepted_only_on_a_configs_word():
    wider = {**TARGET, "hidden_size": 48}
    with pytest.raises(DeployError, match="its hidden size is 32, and the target's is 48"):
        rebuilt(SPECULATORS, wider)
    config = rebuilt(SPECULATORS, wider, overrides={"target_hidden_size": 48}).config
    assert config["dflash_config"]["target_layer_ids"] == [1, 9]


def test_a_small_vocabulary_needs_its_map():
    with pytest.raises(DeployError, match="lacks d2t"):
        rebuilt({name: shape for name, shape in SPECULATORS.items() if name != "d2t"})


def test_what_the_target_does_not_state_is_still_written_and_guessed():
    result = rebuilt(target={name: TARGET[name] for name in ("hidden_size", "num_hidden_layers", "vocab_size")})
    assert {"rope_theta", "rms_norm_eps", "max_position_embeddings"} <= set(result.guessed)


KEYS = st.sampled_from(
    [
        *(*CHECKED_FIELDS, *TARGET, *SPECULATORS_CONFIG, "rope_parameters", "rope_type", "text_config"),
        *("architectures", "max_window_layers", "mask_token_id", "dflash_config.swa_window_size", "draft_vocab_size"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, -1, 1, 64, 0.5, "", "yarn", SLIDING]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(max_examples=400)
@given(where=st.sampled_from(["overrides", "shipped", "hub", "sibling", "target"]), name=KEYS, value=VALUES)
def test_any_value_in_any_config_is_used_or_refused_cleanly(where, name, value):
    base = {"overrides": {}, "target": TARGET}.get(where, PUBLISHED)
    with contextlib.suppress(DeployError):
        result = rebuilt(**{where: merged(base, nested({name: value}))})
        assert len(attention(result.config)) == 2
        assert all(field.shown() for field in result.fields.values())
