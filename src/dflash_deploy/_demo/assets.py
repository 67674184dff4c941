"""The demo's target model and drafter, each made once and then cached."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from huggingface_hub import hf_hub_download

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import (
    PUBLIC,
    Json,
    short_digest,
    sync,
    waiting_turn,
)
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._engines.logs import relevant_lines
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.paths import CALIBRATION, ROLES, cache

TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    "Explain how a rainbow forms.",
    "Write a Python function that checks whether a number is prime.",
    "Give me five tips for sleeping better.",
    "Tell me a short story about a lighthouse keeper.",
    "Describe how to bake a loaf of bread.",
    "What is the difference between TCP and UDP?",
    "Write an email asking a colleague to review a report.",
    "Why did the Roman Empire fall?",
]
MAX_TOKENS = 64
MASK_TOKEN_ID = 16

_TARGET_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
_TARGET_FILES = (
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)
_TRAINER = Path(__file__).with_name("trainer")


def cache_folder() -> Path:
    return cache() / "demo"


def target_model() -> Path:
    """Return the target's snapshot in the hub cache. A cached file of a pinned commit needs no network."""
    try:
        files = [hf_hub_download(TARGET, name, revision=_TARGET_REVISION) for name in _TARGET_FILES]
    # The hub's errors, and those of its HTTP and Xet libraries, share no narrower base.
    except Exception as error:
        raise DeployError(f"{TARGET} could not be fetched from the Hugging Face Hub. {error}") from error
    return Path(files[0]).parent


def trained_drafter(
    runtime_python: Path,
    target_folder: Path,
    report: Callable[[str], None] = lambda progress: None,
    config: Json | None = None,
) -> Path:
    """Return a bare weights file, with no config beside it, that has memorised the answers to PROMPTS."""
    recipe = {"config": config or drafter_config(target_folder), "prompts": PROMPTS, "max_tokens": MAX_TOKENS}
    sources = [sha256_of(source) for source in (*sorted(_TRAINER.glob("*.py")), CALIBRATION / "drafter.py")]
    folder = cache_folder() / "drafters"
    weights = folder / f"tiny-drafter-{short_digest([target_folder.name, recipe, sources])}.safetensors"
    with waiting_turn(folder / ".lock"):
        if not weights.is_file():
            partial = weights.with_suffix(".partial")
            _train(runtime_python, [str(target_folder), json.dumps(recipe), str(partial)], report)
            partial.chmod(PUBLIC)
            sync(partial)
            partial.replace(weights)
    return weights


def drafter_config(target_folder: Path) -> Json:
    """Return what the trainer builds. It is never saved: working it out again is the deploy's job."""
    target = json.loads((target_folder / "config.json").read_text())
    return {
        **{key: target[key] for key in ("hidden_size", "rms_norm_eps", "rope_theta")},
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 3,
        "head_dim": 64,
        "block_size": 16,
        "dflash_config": {"mask_token_id": MASK_TOKEN_ID, "target_layer_ids": [1, 10, 18, 27]},
    }


def _train(python: Path, arguments: list[str], report: Callable[[str], None]) -> None:
    with tempfile.TemporaryFile("w+", errors="replace") as errors, tempfile.TemporaryDirectory() as library:
        # The collection's own folder may hold other packages, which would hide those of vLLM.
        Path(library, "ansible_collections").symlink_to(ROLES.parents[2])
        with subprocess.Popen(
            [python, "-m", _TRAINER.name, *arguments],
            cwd=_TRAINER.parent,
            # Threads that spin while they wait make training many times slower on a busy machine.
            env={**os.environ, "HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "PASSIVE", "PYTHONPATH": library},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as trainer:
            try:
                for line in trainer.stdout or ():
                    report(line.strip())
                status = trainer.wait()
            finally:
                trainer.kill()
        if status != 0:
            errors.seek(0)
            said = "\n".join(relevant_lines(errors.read()))
            raise DeployError(f"The drafter's training exited with status {status}:\n{said}")
