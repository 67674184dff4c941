"""The weight files behind a path, and the tensors in them."""

import os
import re
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json
from .documents import read_document
from .header import read_header

_SHARD = re.compile(r"(?P<stem>.*)-(?P<number>\d{1,6})-of-(?P<count>\d{1,6})(?P<suffix>\.safetensors)", re.I)


def safetensors_in(folder: Path) -> list[Path]:
    """Hidden files are left out: macOS puts a `._` twin beside each file that it copies."""
    paths = sorted(folder.iterdir())
    return [path for path in paths if path.suffix.lower() == ".safetensors" and not path.name.startswith(".")]


def weight_files(path: Path) -> list[Path]:
    """Take a file of any name, one shard of several, or a folder. Refuse a set with a part missing."""
    if not path.exists():
        state = "is a link to nothing" if path.is_symlink() else "does not exist"
        raise DeployError(f"{path} {state}.")
    if not path.is_dir() and not path.is_file():
        raise DeployError(f"{path} is neither a file nor a folder.")
    named = _indexed(path) or safetensors_in(path) if path.is_dir() else [path]
    if not named:
        others = ", ".join(sorted(os.listdir(path))[:6]) or "nothing"
        raise DeployError(
            f"{path} holds no .safetensors file, but {others}. Pickles (.bin, .pt) and GGUF are never loaded."
        )
    files = sorted({shard for file in named for shard in _whole_set(file)})
    if missing := [file.name for file in files if not file.is_file()]:
        raise DeployError(f"{files[0].parent} lacks {', '.join(missing[:5])}. Download the missing shards.")
    return files


def _indexed(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    weight_map = read_document(index).get("weight_map") if index.is_file() else None
    return [folder / str(name) for name in set(weight_map.values())] if isinstance(weight_map, dict) else []


def _whole_set(file: Path) -> list[Path]:
    shard = _SHARD.fullmatch(file.name)
    if not shard:
        return [file]

    def sibling(number: int) -> Path:
        return file.with_name(f"{shard['stem']}-{number:0{len(shard['number'])}}-of-{shard['count']}{shard['suffix']}")

    # Some publishers count from 0 up to and including the second figure.
    first = 0 if sibling(0).exists() else 1
    last = int(shard["count"]) - (0 if first or sibling(int(shard["count"])).exists() else 1)
    return [file, *map(sibling, range(first, last + 1))]


def read_tensors(path: Path) -> Json:
    """Return the files behind a path, their metadata, and each tensor's dtype and shape."""
    files = weight_files(path)
    tensors: Json = {}
    metadata: dict[str, str] = {}
    for file in files:
        header = read_header(file)
        metadata.update(header.metadata)
        for name, tensor in header.tensors.items():
            if name in tensors:
                raise DeployError(
                    f"{tensors[name]['file']} and {file.name} in {file.parent} both hold {name}, and vLLM "
                    "would let one override the other. Name one file, or keep only one in the folder."
                )
            tensors[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "file": file.name}
    return {
        "files": [{"path": str(file), "size": file.stat().st_size} for file in files],
        "metadata": metadata,
        "tensors": tensors,
    }
