"""Tiny drafters with unconventional settings, trained as the demo's is and then cached."""

import json

from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged
from dflash_deploy._demo import assets

SLIDING = "sliding_attention"

# What differs from the demo's drafter, whose settings the conventions would guess but for its mask id.
UNCONVENTIONAL = {
    "uneven-layers": {"dflash_config": {"target_layer_ids": [4, 6, 15, 22]}},
    "mask-and-block": {"block_size": 8, "dflash_config": {"mask_token_id": 1}},
    "theta": {"rope_theta": 10_000},
    "short-window": {"layer_types": [SLIDING] * 2, "sliding_window": 24, "use_sliding_window": True},
    "several": {
        "block_size": 12,
        "rope_theta": 5_000_000,
        "dflash_config": {"mask_token_id": 7, "target_layer_ids": [7, 13, 24]},
    },
    "everything": {
        "block_size": 10,
        "rope_theta": 2000,
        "layer_types": [SLIDING, "full_attention"],
        "sliding_window": 16,
        "use_sliding_window": True,
        "dflash_config": {"mask_token_id": 0, "target_layer_ids": [0, 2, 5, 9, 26]},
    },
}


def trained(name, python):
    """Return the bare weights, and the true config."""
    target = assets.target_model()
    config = merged(assets.drafter_config(target), UNCONVENTIONAL[name])
    return assets.trained_drafter(python, target, config=config), config


def write_prompts(folder):
    (folder / "prompts.json").write_text(json.dumps(assets.PROMPTS))
    return folder / "prompts.json"
