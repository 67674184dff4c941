"""What the tests of real vLLM on lab hosts share: the demo's target and drafter, and the settings for them."""

from pathlib import Path

from dflash_deploy._demo import assets
from tests.support.lab_hosts import lab_controller
from tests.support.models import drafter_shapes, write_weights

START_TIMEOUT = 600
# A stand-in can do what a model of 135M parameters cannot.
BEYOND_IT = ["tool_calls", "required_tool_calls", "json_schema", "images", "reasoning"]
_LABS_PYTHON = Path("/usr/bin/python3.11")


def vllm_folders(runtime):
    """Return what a lab host, or a container on it, must borrow to run this vLLM."""
    python = runtime.python.resolve()
    # Sharing this machine's /usr would hide the host's own.
    if python == _LABS_PYTHON:
        return [runtime.folder]
    if python.parent == _LABS_PYTHON.parent:
        raise RuntimeError(
            f"Lab hosts have no {python}. Remove .venv and {runtime.folder}, and run make again with "
            "PYTHON set to one that has a folder of its own, such as conda's or uv's."
        )
    return [runtime.folder, python.parents[1]]


def shares(runtime):
    return [*vllm_folders(runtime), assets.target_model().parents[1]]


def tiny_controller(lab, folder, drafter, **settings):
    return lab_controller(
        lab,
        folder,
        dflash_drafter=drafter,
        dflash_drafter_config={"dflash_config": {"mask_token_id": assets.MASK_TOKEN_ID}},
        dflash_device="cpu",
        dflash_probe_prompts=assets.PROMPTS[:4],
        dflash_probe_max_tokens=assets.MAX_TOKENS,
        dflash_start_timeout=START_TIMEOUT,
        **settings,
    )


def random_drafter(folder):
    """Another geometry, sharded and under a prefix: to be refused by the gate, vLLM must first load its config."""
    shapes = drafter_shapes(hidden=576, mlp=384, layers=3, heads=4, kv_heads=2, head=128, taps=5, bias=True)
    for shard in (1, 2):
        part = {f"model.{name}": shape for name, shape in list(shapes.items())[shard - 1 :: 2]}
        write_weights(folder / f"model-0000{shard}-of-00002.safetensors", part)
    return folder
