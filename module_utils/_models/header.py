"""Reading a safetensors header without the library, to plan on a bare host and to say why a file is broken."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json
from .signatures import diagnose

# The library's own limit.
MOST_HEADER_BYTES = 100_000_000
BITS = {
    "F4": 4,
    "F6_E2M3": 6,
    "F6_E3M2": 6,
    **dict.fromkeys(("BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"), 8),
    **dict.fromkeys(("I16", "U16", "F16", "BF16"), 16),
    **dict.fromkeys(("I32", "U32", "F32"), 32),
    **dict.fromkeys(("I64", "U64", "F64", "C64"), 64),
}
_RESUME = "Resume or repeat the download."


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: list[int]
    # Positions in the file, not in its data section.
    start: int
    end: int


@dataclass(frozen=True)
class Header:
    tensors: dict[str, Tensor]
    metadata: dict[str, str]


def read_header(path: Path) -> Header:
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(4096)
        length = int.from_bytes(start[:8], "little")
        if start[8:].lstrip(b" \t\r\n")[:1] != b"{" or length > MOST_HEADER_BYTES:
            raise DeployError(f"{path} {_why_no_header(start, length)}")
        if 8 + length > size:
            raise DeployError(f"{path} is truncated: at least {8 + length - size:,} bytes are missing. {_RESUME}")
        file.seek(8)
        text = file.read(length)
    try:
        header = _parse(json.loads(text.decode(), object_pairs_hook=_without_repeats), data_start=8 + length)
    except (ValueError, RecursionError) as error:
        raise DeployError(f"{path} has a damaged header: {error}. Download it again.") from error
    expected = max((tensor.end for tensor in header.tensors.values()), default=8 + length)
    if size < expected:
        raise DeployError(f"{path} is truncated: {expected - size:,} bytes are missing. {_RESUME}")
    if size > expected:
        raise DeployError(f"{path} has {size - expected:,} stray bytes after its last tensor. Download it again.")
    return header


def _why_no_header(start: bytes, length: int) -> str:
    if start[8:10] == b'{"':
        return f"declares a header of {length:,} bytes, above the limit of {MOST_HEADER_BYTES:,}. Download it again."
    return diagnose(start) or f"is not a safetensors file: it begins with {start[:40]!r}. Download it again."


def _without_repeats(pairs: list[tuple[str, object]]) -> Json:
    entries = dict(pairs)
    if len(entries) != len(pairs):
        raise ValueError("a name is repeated")
    return entries


def _parse(entries: Json, data_start: int) -> Header:
    metadata = entries.pop("__metadata__", None)
    metadata = {} if metadata is None else metadata
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise ValueError("its metadata is not all text")
    tensors = {name: _tensor(name, entry, data_start) for name, entry in entries.items()}
    position = data_start
    for name, tensor in sorted(tensors.items(), key=lambda item: (item[1].start, item[1].end)):
        if tensor.start != position:
            raise ValueError(f"{name!r} does not begin where the tensor before it ends")
        position = tensor.end
    return Header(tensors, metadata)


def _are_sizes(values: object) -> bool:
    return isinstance(values, list) and all(type(value) is int and 0 <= value < 2**64 for value in values)


def _tensor(name: str, entry: object, data_start: int) -> Tensor:
    if not isinstance(entry, dict) or str(entry.get("dtype")) not in BITS:
        raise ValueError(f"{name!r} has no known dtype")
    if not (_are_sizes(entry.get("shape")) and _are_sizes(entry.get("data_offsets"))):
        raise ValueError(f"{name!r} has no valid shape and offsets")
    shape, offsets = entry["shape"], entry["data_offsets"]
    if len(offsets) != 2 or len(shape) > 64 or math.prod(shape) * BITS[entry["dtype"]] != (offsets[1] - offsets[0]) * 8:
        raise ValueError(f"the shape of {name!r} does not fit its bytes")
    return Tensor(entry["dtype"], shape, data_start + offsets[0], data_start + offsets[1])
