"""Small drafters and targets, written with the real safetensors library."""

import json
import math

import numpy
from safetensors.numpy import save_file

# Qwen3's vocabulary, so that a convention gives the mask id.
TARGET = {
    "model_type": "qwen3",
    "hidden_size": 32,
    "num_hidden_layers": 12,
    "vocab_size": 151936,
    "rope_theta": 1000000,
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": 4096,
}


def drafter_shapes(hidden=32, mlp=48, layers=2, heads=4, kv_heads=2, head=8, taps=3, bias=False):
    shapes = {"fc.weight": [hidden, taps * hidden], "hidden_norm.weight": [hidden], "norm.weight": [hidden]}
    projections = {
        "self_attn.q_proj": [heads * head, hidden],
        "self_attn.k_proj": [kv_heads * head, hidden],
        "self_attn.v_proj": [kv_heads * head, hidden],
        "self_attn.o_proj": [hidden, heads * head],
        "mlp.gate_proj": [mlp, hidden],
        "mlp.up_proj": [mlp, hidden],
        "mlp.down_proj": [hidden, mlp],
        "self_attn.q_norm": [head],
        "self_attn.k_norm": [head],
        "input_layernorm": [hidden],
        "post_attention_layernorm": [hidden],
    }
    for layer in range(layers):
        for name, shape in projections.items():
            shapes[f"layers.{layer}.{name}.weight"] = shape
            if bias and name.startswith("self_attn") and name.endswith("proj"):
                shapes[f"layers.{layer}.{name}.bias"] = shape[:1]
    return shapes


def listing(shapes, dtype="BF16"):
    """Return the shapes as safetensors_info reports them."""
    return {name: {"dtype": dtype, "shape": shape} for name, shape in shapes.items()}


def random_tensors(shapes, seed=0):
    generator = numpy.random.default_rng(seed)
    return {name: generator.normal(0, 0.02, shape).astype(numpy.float32) for name, shape in shapes.items()}


def write_weights(path, shapes, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(random_tensors(shapes, seed), path, metadata={"format": "pt"})
    path.chmod(0o644)
    return path


def write_drafter(path, seed=0, **geometry):
    return write_weights(path, drafter_shapes(**geometry), seed)


def write_target(folder, **config):
    write_weights(folder / "model.safetensors", {"model.norm.weight": [32]})
    (folder / "config.json").write_text(json.dumps({**TARGET, **config}))
    return folder


def put_in_hub_cache(cache, repo, folder):
    """Lay a folder's files out as huggingface_hub does, and return the snapshot."""
    home = cache / f"models--{repo.replace('/', '--')}"
    commit = "c0ffee" + "0" * 34
    snapshot = home / "snapshots" / commit
    for part in (snapshot, home / "blobs", home / "refs"):
        part.mkdir(parents=True)
    (home / "refs/main").write_text(commit)
    for number, file in enumerate(folder.iterdir()):
        (home / f"blobs/{number}").write_bytes(file.read_bytes())
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    return snapshot


def write_sparse(path, shapes):
    """Write a bfloat16 file of any size that takes no room, for tests that read only its header."""
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    return path
