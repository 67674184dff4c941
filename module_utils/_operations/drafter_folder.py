"""The folder that vLLM loads a drafter from."""

import contextlib
import json
import stat
from collections.abc import Mapping
from pathlib import Path

from .._core.files import PUBLIC, Json
from .._drafter.layouts import plain_name
from .._models.header import read_header
from .._models.rename import copy_renamed
from .._store.store import link_files


def _has_prefixes(path: Path) -> bool:
    return path.is_file() and any(plain_name(name) != name for name in read_header(path).tensors)


def fill_folder(folder: Path, files: Mapping[str, str], check_mode: bool) -> bool:
    """Link each file, or copy it where its tensors must be renamed. Say whether that changed the folder."""
    prefixed = [name for name, path in files.items() if name.endswith(".safetensors") and _has_prefixes(Path(path))]
    to_copy = [name for name in prefixed if not (folder / name).is_file()]
    for name in [] if check_mode else to_copy:
        copy_renamed(Path(files[name]), folder / name, plain_name)
    links = {name: path for name, path in files.items() if name not in prefixed}
    return link_files(folder, links, check_mode) or bool(to_copy)


def has_config(folder: Path, config: Json) -> bool:
    file = folder / "config.json"
    with contextlib.suppress(OSError, ValueError):
        return stat.S_IMODE(file.stat().st_mode) == PUBLIC and json.loads(file.read_bytes()) == config
    return False
