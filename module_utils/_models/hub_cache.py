"""Finding a hub model in a server's own Hugging Face cache."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path, PurePath

from .._core.files import read_at_most

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_ENDINGS = (".safetensors", ".bin", ".pt", ".gguf", ".json")


def looks_like_hub_id(source: str) -> bool:
    return bool(_HUB_ID.fullmatch(source)) and not source.lower().endswith(_FILE_ENDINGS)


def folder_of(repo: str) -> str:
    """Return the name that a hub id has in a cache."""
    return f"models--{repo.replace('/', '--')}"


def repo_of(path: PurePath) -> str | None:
    """Return the hub id of a path inside a cache."""
    folder = next((part for part in reversed(path.parts) if part.startswith("models--")), None)
    return folder.removeprefix("models--").replace("--", "/") if folder else None


def snapshot_in(repo_folder: Path, revision: str = "main") -> Path | None:
    reference = repo_folder / "refs" / revision
    commit = revision
    with contextlib.suppress(OSError, ValueError):
        commit = read_at_most(reference, 100).decode().strip()
    snapshot = repo_folder / "snapshots" / commit
    return snapshot if snapshot.is_dir() else None


def hub_home(env: Mapping[str, str], home: str) -> str:
    cache_home = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    return env.get("HF_HOME") or f"{cache_home}/huggingface"


def cache_folder(env: Mapping[str, str], home: str) -> str:
    return env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{hub_home(env, home)}/hub"


def cached_snapshots(repo: str, env: Mapping[str, str], home: str, options: Mapping[str, object]) -> list[Path]:
    """Look where huggingface_hub would, for a process with this environment and these vLLM options."""
    cache = cache_folder(env, home)
    caches = [re.sub(r"^~(?=/)", lambda _: home, str(each)) for each in (options.get("download-dir"), cache) if each]
    revision = str(options.get("revision") or "main")
    found = (snapshot_in(Path(each) / folder_of(repo), revision) for each in caches)
    return [snapshot for snapshot in found if snapshot]
