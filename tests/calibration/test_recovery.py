"""From a bare file to its true config, with tiny drafters that were trained on unconventional settings."""

import json
import sys
from pathlib import Path

import pytest

from dflash_deploy._demo import assets
from tests.support import training
from tests.support.cli import cli
from tests.support.models import write_drafter

pytestmark = [pytest.mark.torch, pytest.mark.slow]

MEASURABLE = ("target_layer_ids", "mask_token_id", "block_size", "rope_theta", "layer_types", "sliding_window")


def calibrate(weights, folder, *options):
    prompts = ["--prompts", training.write_prompts(folder), "--max-tokens", assets.MAX_TOKENS]
    return cli("calibrate", weights, "--target", assets.target_model(), *prompts, "--json", *options)


def measurable(config):
    flat = {"layer_types": ["full_attention"] * 2, "sliding_window": None, **config, **config["dflash_config"]}
    return {name: flat[name] for name in MEASURABLE}


@pytest.mark.parametrize("name", training.UNCONVENTIONAL)
def test_the_true_values_are_found_or_ones_as_good(name, tmp_path):
    weights, config = training.trained(name, Path(sys.executable))
    truth, found = measurable(config), calibrate(weights, tmp_path).json
    told = calibrate(weights, tmp_path, *(f"--set={key}={json.dumps(value)}" for key, value in truth.items())).json
    wrong = {key: value for key, value in measurable(found["config"]).items() if value != truth[key]}
    print(name, found["acceptance_length"], "true:", told["acceptance_length"], "differs:", wrong)

    assert found["acceptance_length"] == pytest.approx(told["acceptance_length"], rel=0.02)
    # Most of this tokenizer's special tokens have all but the same embedding.
    assert set(wrong) <= {"mask_token_id"} & set(found["guessed"])
    assert found["fields"]["dflash_config.target_layer_ids"]["source"] == "measured"
    assert ("sliding_window" in found["guessed"]) == (truth["sliding_window"] is None)


def test_random_weights_were_not_made_for_this_target(tmp_path):
    weights = write_drafter(tmp_path / "random.safetensors", hidden=576, layers=1, taps=2)
    calibrate(weights, tmp_path).refused("not made for this target")
