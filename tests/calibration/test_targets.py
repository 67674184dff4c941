"""Streaming a target from disk gives the states that transformers itself does, for every kind of model."""

import importlib
import json
import os
import string
from unittest import mock

import pytest

pytestmark = pytest.mark.torch

SMALL = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
HYBRID = {
    **SMALL,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    **{f"linear_{kind}_head_dim": 8 for kind in ("key", "value")},
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
MODELS = {
    "plain, with a tied head": ("llama", "AutoModelForCausalLM", {**SMALL, "tie_word_embeddings": True}),
    "hybrid and multimodal": (
        "qwen3_5",
        "AutoModelForImageTextToText",
        {"text_config": HYBRID, "vision_config": VISION},
    ),
    "experts": ("qwen3_moe", "AutoModelForCausalLM", {**SMALL, **EXPERTS}),
    "no fused attention": ("gpt_oss", "AutoModelForCausalLM", {**SMALL, "num_local_experts": 4}),
    "scaled embeddings and windows": ("gemma3_text", "AutoModelForCausalLM", {**SMALL, "sliding_window": 4}),
}
TOKENS = [[5, 9, 2, 7, 7, 30, 11, 4, 8], [3, 8, 21]]


@pytest.fixture
def ours():
    package = "ansible_collections.dflash.deploy.plugins.plugin_utils._calibration"
    return lambda name: importlib.import_module(f"{package}.{name}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("card")
    return request.param


def save_model(folder, kind):
    import tokenizers
    import torch
    import transformers

    model_type, builder, settings = MODELS[kind]
    torch.manual_seed(0)
    model = getattr(transformers, builder).from_config(transformers.AutoConfig.for_model(model_type, **settings))
    for parameter in model.requires_grad_(False).parameters():
        parameter.add_(0.2 * torch.randn_like(parameter))
    model.eval().save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.BPE({each: at for at, each in enumerate(string.ascii_letters)}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    (folder / "generation_config.json").write_text("{}")
    return model


@pytest.mark.parametrize("kind", MODELS)
def test_states_and_answers_are_those_of_transformers(ours, kind, device, tmp_path):
    import torch

    model, target, states = save_model(tmp_path, kind), ours("target").Target(tmp_path), {}
    tokens = torch.tensor(TOKENS[:1])
    with target.loaded(device, whole=False):
        final = target.run(tokens, lambda layer, output: states.update({layer: output.cpu()})).cpu()
        assert all(each.is_meta for each in target.layers.parameters())
        texts = ours("texts").generate(target, TOKENS, 5, ours("job").Clock(600))

    expected = model(input_ids=tokens, output_hidden_states=True)
    torch.testing.assert_close([states[layer] for layer in range(3)], list(expected.hidden_states[1:4]))
    torch.testing.assert_close(final @ target.head().T, expected.logits)
    for text in texts:
        predicted = model(input_ids=torch.tensor([text.tokens])).logits[0].argmax(1).tolist()
        assert text.tokens[text.answer_start :] == predicted[text.answer_start - 1 : -1]


def test_fp8_is_read_by_its_block_scales_and_packed_integers_are_refused(ours, device, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    save_model(tmp_path, "plain, with a tied head")
    file, name = tmp_path / "model.safetensors", "model.layers.0.mlp.up_proj.weight"
    tensors = {key: each.clone() for key, each in load_file(file).items()}
    stored, scales = tensors[name].to(torch.float8_e4m3fn), torch.tensor([[2.0], [3.0]])
    save_file({**tensors, name: stored, f"{name}_scale_inv": scales}, file)
    read = ours("checkpoint").Checkpoint([file]).tensor(name, device).cpu()
    torch.testing.assert_close(read, torch.cat([2 * stored[:32].float(), 3 * stored[32:].float()]))

    tensors[name.replace("weight", "qweight")] = tensors.pop(name).int()
    save_file(tensors, file)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "quantization_config": {"quant_method": "awq"}}))
    with pytest.raises(ours("job").Refusal, match="quantised with awq"):
        ours("target").Target(tmp_path)


def job_for(ours, folder, drafter, **changes):
    from tests.support.cli import cli

    config = cli("config", drafter, "--target", folder, "--set", "mask_token_id=61", "--json").json["config"]
    values = {
        "target": str(folder),
        "drafter_files": {"model.safetensors": str(drafter)},
        "config": config,
        "uncertain": ["mask_token_id"],
        "must_slide": False,
        "prompts": ["one", "other"],
        "max_tokens": 20,
        "answer_tokens": 24,
        "replies": None,
        "seconds": 600,
        "cache": str(folder / "cache"),
        "spare_bytes": 1 << 33,
        "spare_gpu_bytes": 0,
    }
    return ours("job").Job(**{**values, **changes})


@pytest.fixture
def calibrate(ours, tmp_path):
    import torch

    from tests.support.models import drafter_shapes, write_weights

    save_model(tmp_path / "target", "hybrid and multimodal")

    def calibrate(extra_shapes=(), seconds=600, named=dict, **changes):
        shapes = named({**drafter_shapes(taps=2), **dict(extra_shapes)})
        drafter = write_weights(tmp_path / "drafter.safetensors", shapes)
        with torch.no_grad():
            job = job_for(ours, tmp_path / "target", drafter, **changes)
            return ours("calibrate").calibrate(job, ours("job").Clock(seconds))

    return calibrate


DFLASH2 = {
    **{f"candidate_selector.{name}_codebook": [64, 4] for name in ("predecessor", "successor")},
    "candidate_selector.hidden_projection.weight": [4, 32],
    **{
        f"layers.{layer}.{part}_conv.{name}": shape
        for layer in range(2)
        for part in ("attention", "mlp")
        for name, shape in (("base_kernel", [2, 2, 32]), ("kernel_projection.weight", [8, 32]))
    },
}


@pytest.mark.parametrize("extra", [{}, DFLASH2, {"embed_tokens.weight": [64, 32], "lm_head.weight": [64, 32]}])
def test_random_weights_of_each_layout_are_scored_and_do_not_fit(calibrate, extra, device):
    result = calibrate(extra, spare_gpu_bytes=2 << 30 if device == "cuda" else 0)
    assert (result["finished"], result["fits"], result["device"]) == (True, False, device)


def test_tensors_are_found_under_a_prefix_and_under_muse_glimmers_names(calibrate):
    from tests.support.vendors import as_muse

    assert calibrate(named=lambda shapes: {f"model.{name}": each for name, each in as_muse(shapes).items()})["finished"]


def test_memory_is_checked_first_and_recorded_states_outlast_a_spent_budget(ours, calibrate, tmp_path):
    with pytest.raises(ours("job").Refusal, match=r"can spare 0\.5"):
        calibrate(spare_bytes=1 << 29)
    assert not (tmp_path / "target/cache").exists()
    with pytest.raises(ours("job").Refusal, match="longer than the time budget"):
        calibrate(seconds=0)
    calibrate()
    result = calibrate(seconds=0)
    assert (result["finished"], result["findings"]) == (False, {})


def test_a_gpu_is_capped_and_long_prompts_count_by_their_square_without_fused_attention(ours, tmp_path):
    from tests.support.models import write_drafter

    save_model(tmp_path, "no fused attention")
    drafter = write_drafter(tmp_path / "drafter/drafter.safetensors", taps=2)
    job = job_for(ours, tmp_path, drafter, replies=[], spare_bytes=3 << 30, spare_gpu_bytes=2 << 30)
    target = ours("target").Target(tmp_path)
    with pytest.raises(ours("job").Refusal, match=r"needs 4\.0 GiB"):
        ours("room").choose_room(job, target, 0, [8192])
    with mock.patch("torch.cuda") as cuda:
        cuda.get_device_properties.return_value.total_memory = 8 << 30
        assert ours("room").choose_room(job, target, 0, [100]).device == "cuda"
    cuda.set_per_process_memory_fraction.assert_called_once_with(0.25)


def test_the_states_are_recorded_again_for_another_chat_template(ours, calibrate, tmp_path):
    calibrate()
    change_json(tmp_path / "target/tokenizer_config.json", chat_template="Q{{ messages[0].content }}A")
    with pytest.raises(ours("job").Refusal, match="longer than the time budget"):
        calibrate(seconds=0)


def test_thinking_is_what_follows_the_prompt(ours, calibrate, tmp_path):
    reply = {"choices": [{"message": {"reasoning_content": "ab", "content": "c"}}]}
    assert ours("texts").from_reply(ours("target").Target(tmp_path / "target"), [9], reply).tokens == [9, 0, 1]


@pytest.mark.parametrize("first", [10, 1000])
def test_another_models_answers_are_refused(ours, calibrate, first):
    replies = [{"choices": [{"token_ids": list(range(first, first + 24))}]}] * 2
    with pytest.raises(ours("job").Refusal, match="server runs this very model"):
        calibrate(replies=replies)


@pytest.mark.parametrize(
    ("losses", "slots"),
    [
        ([0.01] * 7 + [0.2, 0.5, 1.0], 7),
        ([0.01] * 7 + [0.0155, 0.2, 0.5], 7),
        ([0.01] * 8 + [0.2, 0.5], 8),
        ([0.0001] * 8 + [0.0002, 0.0002, 0.27, 0.33], 10),
        ([0.02 * 1.4**slot for slot in range(19)], None),
        ([0.01] * 19, None),
    ],
)
def test_only_a_level_stretch_and_then_a_cliff_shows_the_trained_block(ours, losses, slots):
    assert ours("blocks").trained_slots(losses) == slots


def change_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def change_tensors(folder, **changes):
    from safetensors.torch import load_file, save_file

    tensors = {**load_file(folder / "model.safetensors"), **changes}
    save_file({name: each.clone() for name, each in tensors.items() if each is not None}, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        ("cut short", "model.safetensors is damaged"),
        ("no head", "no lm_head.weight"),
        ("8-bit head", "no lm_head.weight"),
        ("no vocabulary", "lacks its tokenizer's vocabulary"),
        ("bad template", "chat template .* fails"),
        ("packed, and too large to build", "quantised with compressed-tensors"),
    ],
)
def test_a_target_that_cannot_be_used_is_not_blamed_on_the_drafter(calibrate, ours, tmp_path, damage, phrase):
    import torch

    folder = tmp_path / "target"
    if damage == "cut short":
        os.truncate(folder / "model.safetensors", (folder / "model.safetensors").stat().st_size - 1)
    elif damage.endswith("head"):
        head = None if damage == "no head" else torch.ones(64, 32).to(torch.float8_e4m3fn)
        change_tensors(folder, **{"lm_head.weight": head})
    elif damage == "no vocabulary":
        (folder / "tokenizer.json").unlink()
        change_json(folder / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    elif damage == "bad template":
        change_json(folder / "tokenizer_config.json", chat_template="{{ raise_exception('no system message') }}")
    else:
        change_tensors(folder, packed=torch.zeros(4, dtype=torch.int32))
        huge = {**HYBRID, "intermediate_size": 1 << 50, "quantization_config": {"quant_method": "compressed-tensors"}}
        change_json(folder / "config.json", text_config=huge)
    with pytest.raises(ours("job").Refusal, match=phrase):
        calibrate()


def test_a_mask_id_has_rivals_where_the_tokenizer_has_no_spare_id(ours):
    import torch

    tokenizer = mock.Mock(get_vocab=lambda: {str(number): number for number in range(9)}, added_tokens_decoder={})
    assert ours("candidates").spare_ids(tokenizer, torch.eye(9)) == [8, 7, 6, 5]


@pytest.mark.parametrize("must_slide", [False, True])
def test_a_window_that_was_given_is_never_searched_away(ours, must_slide):
    start = ours("drafter").Settings((1,), 0, 16, 1e6, ("sliding_attention", "full_attention"), 24, None)
    space = ours("candidates").Space(start, ["layer_types", "is_causal"], 4, [], 100, must_slide)
    assert {each.sliding_window for each in space.attentions(start)} == ({24} if must_slide else {24, None})


def test_one_short_answer_beside_a_long_one_is_enough(ours):
    scorer = mock.Mock(_spans=[range(5, 105), range(5, 7)])
    seen, unseen = ours("scoring").Scorer.halves(scorer)
    assert (len(seen.anchors), len(unseen.anchors), set(seen.anchors) & set(unseen.anchors)) == (51, 51, set())


def test_counting_drafts_stops_when_the_time_is_spent(ours, calibrate, monkeypatch):
    calibrate(uncertain=[])
    monkeypatch.setattr(ours("scoring"), "_LEAST_DRAFTS", 10)
    drafter = ours("loading").LoadedDrafter
    with mock.patch.object(drafter, "choose", autospec=True, side_effect=drafter.choose) as choose:
        calibrate(uncertain=[], seconds=0)
    assert sum(len(call.args[1]) for call in choose.call_args_list) == 10 * 15


def test_a_usual_value_is_not_preferred_where_it_fails_on_a_few_anchors(ours):
    import torch

    peak, search = torch.full([48], -0.0001), ours("search")
    failing = torch.cat([peak[2:], torch.tensor([-1.0, -1.5])])
    assert not search.is_surely_ahead(peak, failing)
    assert (search.is_as_good(failing, peak), search.is_as_good(peak.clone(), peak)) == (False, True)


def test_another_spelling_of_the_same_causality_is_no_rival(ours):
    import torch

    best = ours("drafter").Settings((1,), 0, 16, 1e6, ("sliding_attention",), 24, None)
    space = ours("candidates").Space(best, ["is_causal"], 4, [], 100, True)
    search = mock.Mock(best=best, finalists=lambda step, candidates: candidates)
    scorer = mock.Mock(trial=lambda each, _: mock.Mock(likelihoods=torch.full([9], -2.0 + each.attention()[0][1])))
    finding = ours("verdicts").verdicts(search, space, scorer, mock.Mock())["is_causal"]
    assert (finding["decided"], finding["runner_up"]) == (True, False)


def test_a_steady_lead_of_next_to_nothing_decides_nothing(ours):
    import torch

    best = torch.full([32], -0.0001)
    assert ours("search").is_surely_ahead(best, best - 6e-6)
    assert [ours("verdicts").is_decisive(best, best - lead) for lead in (6e-6, 6e-4)] == [False, True]
