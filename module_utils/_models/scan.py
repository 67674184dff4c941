"""Reading every tensor for what a checksum cannot show: NaN, infinity, and the holes of an unfinished download."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from .._core.errors import DeployError
from .header import BITS, Tensor, read_header

_CHUNK = 8 << 20
_BLOCK = bytes(4096)
_LEAST_HOLE = 64 << 10
_LEAST_HOLE_IN_A_TABLE = 16 << 20
# A float is not finite when its exponent is all ones. For each dtype: the bits of the last byte, and of the
# byte before it, that must then all be set.
_EXPONENT_BITS = {
    "BF16": (0x7F, 0x80),
    "F32": (0x7F, 0x80),
    "F64": (0x7F, 0xF0),
    "F16": (0x7C, 0),
    "F8_E5M2": (0x7C, 0),
    "F8_E4M3": (0x7F, 0),
}
_NEVER_ZERO = re.compile(r"(_proj|\bfc|norm)\.(weight|weight_packed|qweight)$")
_QKV = re.compile(r"[qkv]_proj\.weight$")
# Not every matrix: DSpine, for one, must hold one that is all zeros.
_TABLE = re.compile(r"embed_tokens|lm_head|codebook|_projection\.|markov_w")


def scan(path: Path) -> int:
    """Return how many tensors were read, or raise for the first that is unsound."""
    tensors = read_header(path).tensors
    with path.open("rb") as file:
        for name, tensor in sorted(tensors.items(), key=lambda item: item[1].start):
            output = tensors.get(_QKV.sub("o_proj.weight", name)) if _QKV.search(name) else None
            trained = _without_padding(file, tensor, output)
            padding = replace(tensor, start=trained.end)
            if problem := _problem(file, trained, _least_hole(name, trained)) or _problem(file, padding, math.inf):
                raise DeployError(f"{path} is unsound: its tensor {name} {problem}")
    return len(tensors)


def _without_padding(file: BinaryIO, tensor: Tensor, output: Tensor | None) -> Tensor:
    """Heads of zeros are added so that ranks can share them. No download leaves their zero columns in o_proj."""
    if output is None or len(output.shape) != 2 or not output.shape[0] or len(tensor.shape) != 2:
        return tensor
    row, used = (output.end - output.start) // output.shape[0], []
    for start in (output.start, output.end - row):
        file.seek(start)
        used.append(len(file.read(row).rstrip(b"\0")))
    if not all(used):
        return tensor
    rows = math.ceil(tensor.shape[0] * max(used) / row)
    size = (tensor.end - tensor.start) // (tensor.shape[0] or 1) * rows
    return replace(tensor, shape=[rows, tensor.shape[1]], end=tensor.start + size)


def _least_hole(name: str, tensor: Tensor) -> float:
    """Return the shortest stretch of zeros that training cannot have left in this tensor."""
    size = tensor.end - tensor.start
    if size and _NEVER_ZERO.search(name):
        row = size // tensor.shape[0] if tensor.shape else size
        return min(size, max(_LEAST_HOLE, 4 * row))
    # A vocabulary's unused rows may well be zero, and so may a bias or a table of offsets.
    if _TABLE.search(name) and len(tensor.shape) == 2 and tensor.dtype in _EXPONENT_BITS and size > _LEAST_HOLE:
        return min(_LEAST_HOLE_IN_A_TABLE, size // 2)
    return math.inf


def _problem(file: BinaryIO, tensor: Tensor, least_hole: float) -> str | None:
    file.seek(tensor.start)
    zeros = 0
    for start in range(tensor.start, tensor.end, _CHUNK):
        chunk = file.read(min(_CHUNK, tensor.end - start))
        if not _is_finite(chunk, tensor.dtype):
            return "holds NaN or infinity. Download it again; if that changes nothing, its training diverged."
        for offset in range(0, len(chunk), len(_BLOCK)):
            block = _BLOCK[: len(chunk) - offset]
            zeros = zeros + len(block) if chunk.startswith(block, offset) else 0
            if zeros >= least_hole:
                where = start + offset + len(block) - zeros
                return f"is zero-filled from byte {where:,}, as an unfinished download leaves it. Download it again."
    return None


def _flags(data: bytes, bits: int) -> bytes:
    return data.translate(bytes(value & bits == bits for value in range(256)))


def _is_finite(chunk: bytes, dtype: str) -> bool:
    """Work on whole slices, since a loop over values would take minutes, and hosts have no NumPy."""
    if dtype not in _EXPONENT_BITS:
        return True
    width, (last_bits, previous_bits) = BITS[dtype] // 8, _EXPONENT_BITS[dtype]
    suspects = _flags(chunk[width - 1 :: width], last_bits)
    if 1 not in suspects:
        return True
    confirmed = _flags(chunk[width - 2 :: width], previous_bits) if previous_bits else suspects
    return not int.from_bytes(suspects, "little") & int.from_bytes(confirmed, "little")
