"""Scoring rebuilt configs against published ones. This reads configs its own way, apart from the product's."""

import json
from dataclasses import dataclass
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.known import Identity
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Target
from ansible_collections.dflash.deploy.plugins.plugin_utils._actions.drafter_config import known_drafters

CORPUS = Path(__file__).resolve().parents[2] / "shared/drafters"
DECIDED_BY_SHAPES = (
    *("architectures", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("num_key_value_heads", "head_dim", "attention_bias", "vocab_size", "draft_vocab_size"),
    *("conv_kernel_size", "conv_group_size", "selector_rank"),
)
UNDECIDED = (
    *("target_layer_ids", "mask_token_id", "block_size", "rope_theta", "rope_scaling", "layer_types"),
    *("sliding_window", "rms_norm_eps", "hidden_act", "max_position_embeddings", "is_causal", "causal"),
    *("selector_top_k", "output_multiplier"),
)
# What the rebuild is given, besides the tensors and the target's files.
MODES = ("rules alone", "table, no names", "table and repo id")


def as_vllm_reads(config):
    """Return the scored fields that a config states, whatever its layout."""
    flat = {**config.get("transformer_layer_config", {}), **config, **config.get("dflash_config", {})}
    if "aux_hidden_state_layer_ids" in flat:
        flat["target_layer_ids"] = [layer - 1 for layer in flat["aux_hidden_state_layer_ids"]]
    if "sliding_window_non_causal" in flat:
        flat["causal"] = not flat["sliding_window_non_causal"]
    if "rope_parameters" in flat:
        flat["rope_theta"], flat["rope_scaling"] = flat["rope_parameters"]["rope_theta"], flat["rope_parameters"]
    if scaling := flat.get("rope_scaling"):
        scaling = {name: value for name, value in scaling.items() if name not in ("rope_theta", "type")}
        flat["rope_scaling"] = None if scaling["rope_type"] == "default" else scaling
    if flat.get("use_sliding_window") is False:
        flat["sliding_window"] = None
    return {name: flat[name] for name in (*DECIDED_BY_SHAPES, *UNDECIDED) if name in flat}


@dataclass(frozen=True)
class Score:
    right: dict
    guessed: list
    asked_for_mask: bool

    @property
    def silently_wrong(self):
        return [name for name, right in self.right.items() if not right and name not in self.guessed]

    @property
    def needless_guesses(self):
        return [name for name in self.guessed if name in DECIDED_BY_SHAPES]


def read(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def lay_out_target(folder, scratch):
    scratch.mkdir(parents=True, exist_ok=True)
    for file in folder.glob("target_*.json"):
        (scratch / file.name.removeprefix("target_")).write_bytes(file.read_bytes())
    return scratch


def score(folder, mode, scratch):
    truth = as_vllm_reads(read(folder, "draft_config"))
    target = Target(lay_out_target(folder, scratch / "target")).facts()
    repo = read(folder, "about")["drafter"] if mode == "table and repo id" else None
    known = {"table": known_drafters(), "identity": Identity("/weights/drafter.safetensors", repo, None, str)}

    def attempt(**overrides):
        return rebuild(read(folder, "tensors"), target, Sources(overrides, **({} if mode == "rules alone" else known)))

    try:
        rebuilt, asked = attempt(), False
    except DeployError as error:
        if "No rule gives this drafter's mask token" not in str(error):
            raise
        # Asking counts as a miss, but not as a silent one. The other fields are still scored.
        rebuilt, asked = attempt(mask_token_id=0), True
    ours = as_vllm_reads(rebuilt.config)
    right = {name: name in ours and ours[name] == value for name, value in truth.items()}
    return Score(right, rebuilt.guessed + ["mask_token_id"] * asked, asked)
