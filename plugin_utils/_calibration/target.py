"""The target's language model, whole in memory or streamed from disk one layer at a time."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import transformers
from torch import Tensor, nn

from .checkpoint import Checkpoint, without_weights
from .job import Refusal


class Target:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = _weight_files(folder)
        self._checkpoint = Checkpoint(self.files)
        try:
            self._whole_config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.config = self._whole_config.get_text_config()
            with without_weights():
                self.model = transformers.AutoModel.from_config(self.config, dtype=torch.float32).eval()
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # The tokenizers library raises a bare Exception, and a layer too large to allocate a RuntimeError.
        except Exception as error:
            if self._checkpoint.is_packed:
                _refuse_if_quantised(folder)
            raise Refusal(
                f"transformers {transformers.__version__} cannot build the target or its tokenizer, and a model's own "
                f"code is never run: {' '.join(str(error).split())[:200]}"
            ) from error
        # Without its vocabulary file, a tokenizer is built from the special tokens alone.
        if 2 * len(self.tokenizer) < self.config.vocab_size:
            raise Refusal(f"The target {folder} lacks its tokenizer's vocabulary. Fetch tokenizer.json into it.")
        lists = (each for each in self.model.named_modules() if isinstance(each[1], nn.ModuleList))
        self._layers_name, self.layers = next(each for each in lists if len(each[1]) == self.config.num_hidden_layers)
        table = self.model.get_input_embeddings()
        self._table_name = next(f"{name}.weight" for name, each in self.model.named_modules() if each is table)
        self._prefix = self._find_prefix()
        self._head_name = self._find_head()
        self.device = "cpu"

    def _find_prefix(self) -> str:
        """A multimodal checkpoint keeps its language model under a prefix of its own."""
        tables = self._checkpoint.ending_in(self._table_name)
        prefixes = [name.removesuffix(self._table_name) for name in tables] or [""]
        needed = list(self.model.state_dict())
        missing = {each: [name for name in needed if each + name not in self._checkpoint] for each in prefixes}
        prefix = min(prefixes, key=lambda each: len(missing[each]))
        if not missing[prefix]:
            return prefix
        _refuse_if_quantised(self.folder)
        raise Refusal(
            f"The target has no floating-point tensor for {missing[prefix][0]}, which transformers needs. "
            "If it is quantised, calibrate against its bfloat16 or FP8 original."
        )

    def _find_head(self) -> str:
        """The embeddings of a model that does not tie them would give nonsense for answers, and no error."""
        is_tied = any(getattr(each, "tie_word_embeddings", False) for each in (self.config, self._whole_config))
        tied = [self._prefix + self._table_name] if is_tied else []
        name = next(iter(self._checkpoint.ending_in("lm_head.weight") or tied), "")
        if not self._checkpoint.is_unquantised(name):
            raise Refusal(
                "The target has no lm_head.weight in 16 or 32 bits. If it is quantised, calibrate against its original."
            )
        return name

    def embeddings(self) -> Tensor:
        """As stored, and without the factor that some models apply: vLLM's drafter does not apply it."""
        return self._checkpoint.stored(self._prefix + self._table_name)

    def head(self) -> Tensor:
        return self._checkpoint.stored(self._head_name)

    def layer_bytes(self) -> list[int]:
        return [4 * sum(each.numel() for each in layer.parameters()) for layer in self.layers]

    @contextlib.contextmanager
    def loaded(self, device: str, whole: bool) -> Iterator[None]:
        self.device, hooks = device, []
        self._load_ends()
        for number, layer in enumerate(self.layers):
            load = functools.partial(self._load_layer, number)
            if whole:
                load()
            else:
                hooks += [layer.register_forward_pre_hook(load), layer.register_forward_hook(self._drop)]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()
            for layer in self.layers:
                self._drop(layer)

    def _load_ends(self) -> None:
        """Tables of embeddings stay on disk, since only a few of their rows are read."""
        for name, module in self.model.named_modules():
            is_table, device = isinstance(module, nn.Embedding), self.device
            if is_table:
                module.register_forward_pre_hook(lambda module, arguments: (arguments[0].cpu(),))
                module.register_forward_hook(lambda module, arguments, rows: rows.to(self.device).float())
                module.weight = nn.Parameter(self._checkpoint.stored(f"{self._prefix}{name}.weight"), False)
            for own, buffer in module.named_buffers(recurse=False):
                setattr(module, own, buffer.to("cpu" if is_table else device))
        rest = (name for name, each in self.model.state_dict().items() if each.is_meta)
        names = [name for name in rest if not name.startswith(f"{self._layers_name}.")]
        weights = {name: self._checkpoint.tensor(self._prefix + name, self.device) for name in names}
        self.model.load_state_dict(weights, strict=False, assign=True)

    def _load_layer(self, number: int, *hook_arguments: object) -> None:
        layer, home = self.layers[number], f"{self._prefix}{self._layers_name}.{number}."
        layer.load_state_dict(
            {name: self._checkpoint.tensor(home + name, self.device) for name in layer.state_dict()}, assign=True
        )

    @staticmethod
    def _drop(layer: nn.Module, *hook_arguments: object) -> None:
        empty = {name: each.to("meta") for name, each in layer.named_parameters()}
        layer.load_state_dict(empty, strict=False, assign=True)

    def run(self, tokens: Tensor, on_layer: Callable[[int, Tensor], None]) -> Tensor:
        """Return the final states. A layer's output is taken before any final norm, as vLLM takes it."""

        def note(number: int, layer: nn.Module, arguments: object, output: Tensor) -> None:
            on_layer(number, output[0] if isinstance(output, tuple) else output)

        with contextlib.ExitStack() as hooks:
            for number, layer in enumerate(self.layers):
                hooks.enter_context(layer.register_forward_hook(functools.partial(note, number)))
            return self.model(input_ids=tokens.to(self.device), use_cache=False).last_hidden_state


def _refuse_if_quantised(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    if quantised := {**config, **(config.get("text_config") or {})}.get("quantization_config"):
        raise Refusal(
            f"The target is quantised with {quantised.get('quant_method')}, which calibration cannot load. "
            "Calibrate against its bfloat16 or FP8 original: the result holds for both."
        )


def _weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if index.is_file():
        return [folder / name for name in sorted(set(json.loads(index.read_bytes())["weight_map"].values()))]
    if files := sorted(folder.glob("[!.]*.safetensors")):
        return files
    raise Refusal(f"The target {folder} has no .safetensors weights. Calibration needs the whole model.")
