"""Recognising a published checkpoint: for certain by its checksum, and as a guess by names and by its target."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from .._core.files import Json
from .._models.hub_cache import repo_of
from .evidence import Evidence
from .geometry import Geometry
from .spelling import canonical
from .target import TargetModel

_GENERIC_FILE = re.compile(r"model(-\d+-of-\d+)?\.safetensors|[0-9a-f]{40,64}", re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    """What identifies the weights, besides their shapes."""

    path: str
    repo: str | None
    # None for several shards. The checksum is asked for only when a known checkpoint has this size.
    size: int | None
    checksum: Callable[[], str]

    def named_repo(self) -> str:
        return self.repo or repo_of(PurePath(self.path)) or ""

    def own_name(self) -> str:
        path = PurePath(self.path)
        return path.parent.name if _GENERIC_FILE.fullmatch(path.name) else path.name


@dataclass(frozen=True)
class Match:
    entry: Json
    by: str

    @property
    def certain(self) -> bool:
        return self.by == "checksum"

    def evidence(self) -> Evidence:
        source = f"known checkpoint: {self.entry['repo']}, by {self.by}"
        return Evidence(source, canonical(self.entry["config"]), guess=not self.certain)

    def suits(self, target: TargetModel) -> bool:
        made_for = self.entry["target"]
        return (made_for["layers"], made_for["vocabulary"]) == (target.layers, target.vocab_size)

    def marks_fit(self, target: TargetModel) -> bool:
        return all(target.config.get(name) == value for name, value in self.entry["target"].get("marks", {}).items())

    def is_named_in(self, text: str) -> bool:
        return any(_squashed(name) in _squashed(text) for name in self.entry["names"])


def _squashed(name: str) -> str:
    """Make `dflash-q36-27b` and `Qwen3.6-27B` comparable."""
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<![a-z])q(?=\d)", "qwen", name.lower()))


def _shapes(drafter: Geometry) -> Json:
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    return {
        "sizes": [*(drafter.fields[name] for name in names), drafter.fields["head_dim"], drafter.context_width],
        **({"drafted": drafter.fields["draft_vocab_size"]} if "draft_vocab_size" in drafter.fields else {}),
        "layout": "dflash2" if drafter.is_dflash2 else "speculators" if drafter.own_embeddings else "dflash",
    }


def recognise(table: Sequence[Json], drafter: Geometry, target: TargetModel, identity: Identity) -> Match | None:
    """Return the best match among the checkpoints of these shapes. Repositories change, so a name never suffices.

    A match that does not suit the target shows that the drafter was made for another.
    """
    entries = [entry for entry in table if entry["shapes"] == _shapes(drafter)]
    target_names = f"{target.name} {target.config.get('_name_or_path', '')}"

    def same_size(match: Match) -> bool:
        return identity.size is not None and match.entry.get("size") == identity.size

    pointers: dict[str, Callable[[Match], bool]] = {
        "checksum": lambda match: same_size(match) and match.entry["sha256"] == identity.checksum(),
        "repo id": lambda match: match.entry["repo"].lower() == identity.named_repo().lower(),
        "name": lambda match: match.is_named_in(f"{identity.own_name()} {identity.named_repo()}"),
        "folder": lambda match: match.suits(target) and match.is_named_in(PurePath(identity.path).parent.name),
        "target's name": lambda match: match.suits(target) and match.is_named_in(target_names),
        "target's config": lambda match: match.suits(target) and match.marks_fit(target),
    }
    for by, points_to in pointers.items():
        if matches := [match for match in (Match(entry, by) for entry in entries) if points_to(match)]:
            return max(matches, key=lambda match: match.suits(target))
    return None
