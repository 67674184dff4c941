"""A vendor's drafter keeps its own config, and is refused only for what its tensors contradict."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged, nested
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.vendors import method_of
from ansible_collections.dflash.deploy.plugins.module_utils._operations.drafter_folder import fill_folder
from ansible_collections.dflash.deploy.plugins.module_utils._operations.locate import describe
from tests.drafter.test_supplied_configs import DFLASH2, KEYS, VALUES, rebuilt
from tests.support.cli import cli
from tests.support.models import TARGET, drafter_shapes, random_tensors, write_sparse, write_target, write_weights
from tests.support.shared import cases
from tests.support.vendors import MARKOV, SHAPES, SIZES, as_muse, config_of, write_vendors


def without(*parts, shapes=SHAPES):
    return {name: shape for name, shape in shapes.items() if not any(part in name for part in parts)}


def under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def in_speculators_layout(kind, **fields):
    own = {"aux_hidden_state_layer_ids": [1, 3, 12], "mask_token_id": 7, "block_size": 8}
    return {"speculators_model_type": kind, "transformer_layer_config": SIZES, **own, **fields}


DSPARK = {**SHAPES, **MARKOV}
LILICORR = {**SHAPES, "lilicorr.layers.0.attn.out_proj.bias": [4], "lilicorr.layers.5.mlp_norm.weight": [4]}
LAGUNA = {
    **SHAPES,
    **{f"layers.{n}.self_attn.g_proj.weight": [4, 32] for n in (0, 1)},
    "aux_hidden_norms.0.weight": [32],
}
FUSED = {
    **without("gate_proj", "up_proj"),
    **{f"layers.{n}.mlp.gate_up_proj.weight": [96, 32] for n in (0, 1)},
}
K3 = {**without("fc.", "hidden_norm"), "context_proj.weight": [32, 96], "context_norm.weight": [32], **MARKOV}
MUSE = config_of("MuseGlimmerAssistantModel", model_type="muse_glimmer_assistant")
# Tensors, config, speculative method and draft tokens.
KINDS = {
    "muse": (as_muse(SHAPES), MUSE, "dflash", 7),
    "xpress": ({**SHAPES, "xpress_head.mix.L": [4, 4, 4]}, config_of("DFlashQwen3XPressModel"), "dflash", 7),
    "lilicorr": (LILICORR, config_of("LiLiCorrDraftModel"), "dflash", 7),
    "dspine": ({**SHAPES, "injection.gate_bias": [4]}, in_speculators_layout("dspine"), "dflash", 7),
    "laguna": (LAGUNA, config_of("DFlashLagunaForCausalLM"), "dflash", 7),
    "beam": (DFLASH2, config_of("DFlash2BeamDraftModel"), "dflash", 7),
    "dspark": (DSPARK, config_of("Qwen3DSparkModel"), "dspark", 8),
    "dspark under DeepSeek's name": (DSPARK, config_of("DSparkDraftModel", sample_from_anchor=False), "dspark", 7),
    "dspark from speculators": (DSPARK, in_speculators_layout("dspark", architectures=["Trainer"]), "dspark", 7),
    "kimi's dspark": (K3, config_of("K3DSparkModel", num_target_layers=3), "dspark", 8),
    "fused": (FUSED, config_of("DFlashDraftModel"), "dflash", 7),
    "one more tensor": ({**SHAPES, "fc.bias": [32]}, config_of("DFlashDraftModel"), "dflash", 7),
    "no norms in attention": (without("q_norm", "k_norm"), config_of("AcmeDraft"), "dflash", 7),
    "other layers": (SHAPES, config_of("AcmeDraft", layer_types=["chunked_attention"] * 2), "dflash", 7),
    "other names": ({"blocks.0.w": [32, 32], "context.weight": [32, 96]}, config_of("AcmeDraft"), "dflash", 7),
}
RESTATED = {"dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 2, 11]}}


@pytest.mark.parametrize(("shapes", "own", "method", "tokens"), KINDS.values(), ids=KINDS)
def test_its_config_is_kept_whole(config, tmp_path, shapes, own, method, tokens):
    folder = write_vendors(tmp_path / "vendors", shapes, own)
    said, checked = config(folder), cli("check", folder)
    assert (said.json["config"], said.json["guessed"], checked.status) == ({**own, **RESTATED}, [], 0)
    for text in (said.err, checked.out):
        assert ("Not checked: " in text, "a DSpark drafter" in text) == (True, method == "dspark")
    assert (method_of(said.json["config"]), rebuilt(shapes, shipped=own).speculative_tokens) == (method, tokens)
    assert describe("drafter", folder, Memo(tmp_path / "memo"), skip_scan=True).config == own
    assert rebuilt(shapes, hub=own).config == said.json["config"]


@pytest.mark.parametrize("path", cases("cases/muse-assistant.json"))
def test_muse_glimmers_assistant(config, tmp_path, path):
    case = json.loads(path.read_text())
    own, target = case["input"]["config"], write_target(tmp_path / "muse")
    shapes = drafter_shapes(*(own[name] for name in SIZES), taps=case["input"]["taps"])
    weights = write_sparse(tmp_path / "assistant/model.safetensors", as_muse(shapes))
    weights.with_name("config.json").write_text(json.dumps(own))
    (target / "config.json").write_text(json.dumps(case["input"]["target"]))
    assert config(weights, target=target).json["config"] == {**own, **nested(case["expected"]["fields"])}


@pytest.mark.parametrize(
    ("shapes", "own", "phrase"),
    [
        (as_muse(without("q_norm")), MUSE, "lacks layers.0.self_attn.q_norm.weight"),
        (as_muse(SHAPES), {**MUSE, "num_key_value_heads": 4}, "num_key_value_heads is 4, but the tensors say 2"),
        (as_muse(SHAPES), {**MUSE, "layer_types": ["full_attention"]}, "layer_types has 1 entries"),
        (SHAPES, config_of("Qwen3DSparkModel"), "lacks markov_head.*, which a DSpark drafter"),
        (DSPARK, config_of("DFlashDraftModel"), "a DSpark drafter's, with a Markov head"),
        (without("layers.1.mlp.up", shapes=LAGUNA), KINDS["laguna"][1], "lacks layers.1.mlp.up_proj.weight"),
        (without("layers.1.", shapes=K3), config_of("K3DSparkModel"), "num_hidden_layers is 2, but the tensors say 1"),
        (LAGUNA, config_of("AcmeDraft", hidden_size=64), "hidden_size is 64, but the tensors say 32"),
        ({"w": [5]}, config_of("AcmeDraft"), "no tensor has that size"),
        (without("fc."), config_of("AcmeDraft"), "lacks fc.weight"),
        (without("q_norm"), config_of("DFlashDraftModel"), "lacks layers.0.self_attn.q_norm.weight"),
        ({"fc.weight": [32, 96], "midlayer.hidden_norm.weight": [32]}, config_of("AcmeDraft"), "an EAGLE head"),
        (under("model.", without("fc.", "hidden_norm")), config_of("DFlashDraftModel"), "a whole model"),
        (DSPARK, {}, "It seems to be a DSpark drafter"),
        (K3, {}, "The weights are a DSpark drafter's"),
        (LAGUNA, {}, "Put its own config.json beside the weights"),
        (LAGUNA, {"dflash_config": {}}, "has no place for"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_tensors_contradict_is_refused(config, tmp_path, shapes, own, phrase):
    folder = write_vendors(tmp_path / "vendors", shapes, own)
    config(folder).refused(phrase)
    cli("check", folder).refused(phrase)


@pytest.mark.parametrize(
    ("shapes", "fields", "target", "phrase"),
    [
        (DSPARK, {"target_layer_ids": [1, 2]}, {}, "fc.weight is 96 wide, but its config has it read 2 layers"),
        (DSPARK, {}, {"hidden_size": 48}, "made for another target"),
        (DSPARK, {}, {"num_hidden_layers": 8}, "in the range 0 to 7"),
        (DSPARK, {"dspark_target_layer_ids": [1, 2, 12]}, {}, "in the range 0 to 11"),
        (DSPARK, {}, {"vocab_size": 7}, "in the range 0 to 6"),
        ({**DSPARK, "lm_head.weight": [90, 32]}, {}, {}, "lacks d2t"),
    ],
)
def test_it_must_fit_the_target(shapes, fields, target, phrase):
    with pytest.raises(DeployError, match=phrase):
        rebuilt(shapes, {**TARGET, **target}, shipped=config_of("Qwen3DSparkModel", **fields))


def test_what_a_config_leaves_out_is_said():
    result = rebuilt(DSPARK, shipped={"architectures": ["Qwen3DSparkModel"], "vocab_size": 9})
    assert (result.guessed, result.config["dflash_config"]) == (["block_size"], {})
    for phrase in ("markov_head.markov_w1", "target_layer_ids, which its config leaves out", "Its vocab_size is 9"):
        assert phrase in " ".join(result.notes)


def test_an_override_takes_effect_or_is_refused():
    own = in_speculators_layout("dspark")
    assert rebuilt(DSPARK, shipped=own, overrides={"mask_token_id": 9}).config["dflash_config"]["mask_token_id"] == 9
    with pytest.raises(DeployError, match="would have no effect, since vLLM reads 7"):
        rebuilt(DSPARK, shipped=own, overrides={"dflash_config": {"mask_token_id": 9}})


def test_a_bare_file_may_have_the_other_names_that_vllm_takes():
    one_layer = drafter_shapes(layers=1)
    midlayer = {name.replace("layers.0.", "midlayer."): shape for name, shape in one_layer.items()}
    assert rebuilt(as_muse(midlayer)).config == rebuilt(one_layer).config


def test_a_class_that_vllm_lacks_is_replaced_in_the_open():
    assert "it runs as DFlashDraftModel" in rebuilt(shipped=config_of("Qwen3DFlashModel")).notes[0]


@pytest.mark.parametrize(
    ("shapes", "own", "staged"),
    [
        (LILICORR, config_of("LiLiCorrDraftModel"), LILICORR),
        (under("model.", DSPARK), config_of("Qwen3DSparkModel"), DSPARK),
        (under("model.dspark.", K3), config_of("DSparkMiniMaxDraftModel"), under("model.dspark.", K3)),
    ],
)
def test_its_tensors_keep_the_names_that_vllm_wants(tmp_path, shapes, own, staged):
    files = {"model.safetensors": str(write_weights(tmp_path / "w.safetensors", shapes))}
    fill_folder(tmp_path / "staged", files, False, rebuilt(shapes, shipped=own).prefix)
    assert load_file(tmp_path / "staged/model.safetensors").keys() == staged.keys()


def test_dspines_matrix_of_zeros_is_no_hole(tmp_path):
    folder = write_vendors(tmp_path / "dspine", SHAPES, config_of("DSpineDraftModel"))
    tensors = random_tensors({**SHAPES, "selected_prefix_bridge.out.weight": [256, 256]})
    tensors["selected_prefix_bridge.out.weight"][:] = 0
    save_file(tensors, folder / "model.safetensors")
    assert cli("check", folder).status == 0


def test_it_is_not_calibrated(tmp_path, target):
    folder = write_vendors(tmp_path / "muse", as_muse(SHAPES), MUSE)
    cli("calibrate", folder, "--target", target).refused("cannot be calibrated")


@settings(max_examples=400, deadline=None)
@given(
    kind=st.sampled_from(sorted(KINDS)),
    name=KEYS | st.sampled_from(["dspark_target_layer_ids", "xpress_block_size", "speculators_model_type"]),
    value=VALUES,
    is_override=st.booleans(),
)
def test_any_value_is_used_or_refused_cleanly(kind, name, value, is_override):
    (shapes, own, *_), change = KINDS[kind], nested({name: value})
    sources = {"shipped": own, "overrides": change} if is_override else {"shipped": merged(own, change)}
    with contextlib.suppress(DeployError):
        assert rebuilt(shapes, **sources).speculative_tokens > 0
