"""Reading tensors one at a time. Each is mapped from its file, and takes no memory once it is dropped."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from .job import Refusal

_FLOATS = ("BF16", "F16", "F32", "F64", "F8_E4M3", "F8_E5M2")
# Transformers stacks what many checkpoints hold as one matrix for each expert.
_STACKED = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


@contextlib.contextmanager
def without_weights() -> Iterator[None]:
    """Build modules whose parameters take no memory. Buffers, such as rotary frequencies, are real."""
    hook = nn.modules.module.register_module_parameter_registration_hook(
        lambda module, name, parameter: nn.Parameter(parameter.to("meta"), requires_grad=False)
    )
    try:
        yield
    finally:
        hook.remove()


class Checkpoint:
    def __init__(self, files: Iterable[Path]) -> None:
        self._files: dict[str, Path] = {}
        self._dtypes: dict[str, str] = {}
        self.sizes: dict[str, int] = {}
        for path in files:
            try:
                self._list(path)
            except SafetensorError as error:
                raise Refusal(f"{path} is damaged or cut short ({error}). Download it again.") from None

    def _list(self, path: Path) -> None:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                self._files[name], self._dtypes[name] = path, file.get_slice(name).get_dtype()
                self.sizes[name] = math.prod(file.get_slice(name).get_shape())

    @property
    def is_packed(self) -> bool:
        return any(dtype not in _FLOATS for dtype in self._dtypes.values())

    def is_unquantised(self, name: str) -> bool:
        return name in self and not self._dtypes[name].startswith("F8")

    def __contains__(self, name: str) -> bool:
        """Say whether `tensor` can give it."""
        return self._dtypes.get(name) in _FLOATS or bool(self._experts(name))

    def ending_in(self, suffix: str) -> list[str]:
        return sorted((name for name in self._files if f".{name}".endswith(f".{suffix}")), key=len)

    def stored(self, name: str) -> Tensor:
        with safe_open(self._files[name], "pt") as file:
            return file.get_tensor(name)

    def tensor(self, name: str, device: str) -> Tensor:
        """Return it in float32."""
        if experts := self._experts(name):
            return torch.stack([torch.cat([self.tensor(part, device) for part in parts]) for parts in experts])
        values = self.stored(name).to(device).float()
        return values.mul_(self._scales(name, values)) if self._dtypes[name].startswith("F8") else values

    def _experts(self, name: str) -> list[list[str]]:
        home, _, kind = name.rpartition(".")
        parts = _STACKED.get(kind, ()) if name not in self._files else ()
        every = ([f"{home}.{number}.{part}.weight" for part in parts] for number in itertools.count())
        return list(itertools.takewhile(lambda names: names and self._dtypes.get(names[0]) in _FLOATS, every))

    def _scales(self, name: str, values: Tensor) -> Tensor:
        """An 8-bit float matrix has one scale, one for each row, or one for each square block."""
        found = next((each for each in (f"{name}_scale_inv", f"{name}_scale") if each in self), None)
        if found is None or values.dim() != 2:
            raise Refusal(f"{name} is in 8-bit floats of a kind that calibration cannot read. Use a bfloat16 copy.")
        scales = self.stored(found).to(values.device).float()
        scales = scales.reshape(-1, 1) if scales.dim() < 2 else scales
        for axis, (size, count) in enumerate(zip(values.shape, scales.shape, strict=True)):
            if 1 < count < size:
                # The last block may be short. A side is a power of two.
                side = 1 << (math.ceil(size / count) - 1).bit_length()
                scales = scales.repeat_interleave(side, axis).narrow(axis, 0, size)
        return scales
