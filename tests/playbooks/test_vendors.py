"""Deploying a vendor's drafter, with its own config."""

import json

import pytest

from tests.support.vendors import MARKOV, SHAPES, as_muse, config_of, write_vendors


@pytest.mark.parametrize(
    ("shapes", "architecture", "method", "tokens"),
    [
        pytest.param(as_muse(SHAPES), "MuseGlimmerAssistantModel", "dflash", 7, id="muse"),
        pytest.param(SHAPES | MARKOV, "Qwen3DSparkModel", "dspark", 8, id="dspark", marks=pytest.mark.slow),
    ],
)
def test_vllm_gets_its_files_and_its_method(controller, host, tmp_path, shapes, architecture, method, tokens):
    own = config_of(architecture, comment="<{{ 7 * 7 }}>")
    folder = controller.group["dflash_drafter"] = write_vendors(tmp_path / "vendors", shapes, own)
    host.start_sglang()

    run = controller.deploy().succeeded()

    run.says(architecture, "its own config is kept whole", "Not checked")
    assert run.row("gpu1")["result"] == "deployed"
    speculation, staged = json.loads(host.vllm_option("speculative-config")), host.drafter_folder()
    assert (speculation["method"], speculation["num_speculative_tokens"]) == (method, tokens)
    assert (staged / "model.safetensors").read_bytes() == (folder / "model.safetensors").read_bytes()
    restated = {"mask_token_id": 7, "target_layer_ids": [0, 2, 11]}
    assert json.loads((staged / "config.json").read_text()) == {**own, "dflash_config": restated}
