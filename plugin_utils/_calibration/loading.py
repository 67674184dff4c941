"""A drafter's files as a model, with the embedding and the head that vLLM would give it."""

from __future__ import annotations

from pathlib import Path

import torch
from torch import Tensor

from .checkpoint import Checkpoint, without_weights
from .drafter import Drafter
from .job import Job
from .target import Target
from .vocabulary import likeliest

_MASK_EMBEDDING = "mask_embedding.pt"


def checkpoint_of(job: Job) -> Checkpoint:
    return Checkpoint(Path(path) for name, path in job.drafter_files.items() if name != _MASK_EMBEDDING)


def _stored_as(name: str, checkpoint: Checkpoint) -> str:
    """Find a tensor under any prefix, and under the other names that vLLM takes for it."""
    other = name.replace("hidden_norm.", "output_norm_enc.").replace("layers.0.", "midlayer.")
    return next(each for each in checkpoint.sizes if f".{each}".endswith((f".{name}", f".{other}")))


class LoadedDrafter:
    def __init__(self, job: Job, target: Target, device: str) -> None:
        checkpoint, self._own, self.device = checkpoint_of(job), job.config["dflash_config"], device

        def optional(name: str) -> Tensor | None:
            return next(map(checkpoint.stored, checkpoint.ending_in(name)), None)

        with without_weights():
            self.model = Drafter(job.config)
        weights = {name: checkpoint.tensor(_stored_as(name, checkpoint), device) for name in self.model.state_dict()}
        self.model.load_state_dict(weights, assign=True)

        embeddings, head, offsets = map(optional, ("embed_tokens.weight", "lm_head.weight", "d2t"))
        self.embeddings = target.embeddings() if embeddings is None else embeddings
        self._head = target.head() if head is None else head
        # The target's id of each token that can be drafted.
        self.drafted = torch.arange(len(self._head)) + (0 if offsets is None else offsets)

        path = job.drafter_files.get(_MASK_EMBEDDING)
        saved = torch.load(path, map_location="cpu", weights_only=True) if path else None
        self._mask_embedding = saved["embedding"] if isinstance(saved, dict) else saved
        # vLLM refuses a config that names another.
        self.stated_mask_id = saved.get("mask_token_id") if isinstance(saved, dict) else None

    def embed(self, blocks: Tensor) -> Tensor:
        rows = self.embeddings[blocks].float()
        if self._mask_embedding is not None:
            rows[:, 1:] = self._mask_embedding.flatten()
        return rows.to(self.device) * (self._own.get("input_embedding_scale") or 1)

    def head_rows(self, rows: Tensor) -> Tensor:
        return self._head[rows].to(self.device).float()

    def scores(self, logits: Tensor, states: Tensor, previous: Tensor, rows: Tensor) -> Tensor:
        """Finish the logits of some rows of the head, which only DFlash2 needs."""
        if self.model.candidate_selector is None:
            return logits
        cap = self._own.get("final_logit_softcapping")
        logits = (torch.tanh(logits / cap) * cap if cap else logits) * (self._own.get("output_multiplier") or 1)
        return logits + self.model.candidate_selector(states, previous, self.drafted[rows])

    def choose(self, states: Tensor, previous: Tensor) -> Tensor:
        """Return the token that is drafted from each state, out of the whole vocabulary."""
        selector = self.model.candidate_selector
        logits, rows = likeliest(states, self._head, selector.top_k if selector else 1)
        best = self.scores(logits, states, previous, rows).argmax(1, keepdim=True).cpu()
        return self.drafted[rows.gather(1, best)[:, 0]]
