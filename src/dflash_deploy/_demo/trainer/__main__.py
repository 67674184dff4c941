"""Usage: python -m trainer TARGET_FOLDER RECIPE_JSON OUTPUT_FILE. Each line of output reports progress."""

from __future__ import annotations

import json
import sys
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from .examples import greedy_examples
from .fitting import fit


def report(progress: str) -> None:
    print(progress, flush=True)


def train(target_folder: str, recipe: dict[str, Any], output: str) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    config = recipe["config"]
    tokenizer = AutoTokenizer.from_pretrained(target_folder)
    target = AutoModelForCausalLM.from_pretrained(target_folder, dtype=torch.float32).requires_grad_(False)

    report(f"collecting the target's answers to {len(recipe['prompts'])} prompts")
    # A block drafted from the answer's last token reaches beyond the answer.
    new_tokens = recipe["max_tokens"] + config["block_size"]
    layer_ids = config["dflash_config"]["target_layer_ids"]
    examples = greedy_examples(target, tokenizer, recipe["prompts"], new_tokens, layer_ids)

    embeddings, head = target.get_input_embeddings().weight, target.get_output_embeddings().weight
    drafter = fit(config, examples, embeddings, head, report)
    weights = {name: tensor.bfloat16() for name, tensor in drafter.state_dict().items()}
    save_file(weights, output, metadata={"format": "pt"})


if __name__ == "__main__":
    target_folder, recipe_json, output = sys.argv[1:]
    train(target_folder, json.loads(recipe_json), output)
