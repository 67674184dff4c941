"""Small drafters in vendors' layouts, after the loaders in vLLM's source."""

import json

from tests.support.models import drafter_shapes, write_weights

SHAPES = drafter_shapes()
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
}
MARKOV = {f"markov_head.markov_w{number}.weight": [90, 4] for number in (1, 2)}


def as_muse(shapes):
    names = {"fc.weight": "encoder.fc.weight", "hidden_norm.weight": "encoder.output_norm_enc.weight"}
    return {names.get(name, name): shape for name, shape in shapes.items()}


def config_of(architecture, **fields):
    own = {"block_size": 8, "mask_token_id": 7, "target_layer_ids": [0, 2, 11]}
    return {"architectures": [architecture], "model_type": "qwen3", **SIZES, **own, **fields}


def write_vendors(folder, shapes, config):
    write_weights(folder / "model.safetensors", shapes)
    (folder / "config.json").write_text(json.dumps(config))
    return folder
