"""What `init` needs to know of a host: its servers, the drafters beside their models, and what we run there."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from .._adoption.running import RunningServer, running_servers
from .._adoption.server_info import server_info
from .._core.errors import DeployError
from .._core.files import Json
from .._drafter.layouts import plain_tensors
from .._models.header import read_header
from .._models.hub_cache import cached_snapshots, looks_like_hub_id
from .._models.model import Drafter, Target
from .._models.model_config import language_model
from .._records.group import Group
from .._records.instance import DeployedAsRootError, Instance
from .live_settings import live_settings

# A folder of models may be large, and on a slow network disk.
_MOST_LOOKED_AT = 300
# More than this are a whole model's.
_MOST_SHARDS = 4


def first_look(root: str | None, name: str, replace: str, paths: Sequence[str]) -> Json:
    found = {**server_info(), "live": None, "is_unreadable": False}
    try:
        found["live"] = live_settings(instance := Instance.at(root, name))
        if group := Group.of(instance):
            found["group"] = {"name": group.name, "rank": 0 if group.is_head else group.followers[0].rank}
    except (DeployedAsRootError, PermissionError):
        found["is_unreadable"] = True
    drafters: list[str] = []
    for server in (each for each in running_servers() if replace in ("auto", str(each.port))):
        with contextlib.suppress(DeployError, OSError):
            drafters += drafters_beside(model) if (model := _model_of(server)) else []
    return {**found, "drafters": sorted(set(drafters)), "missing": list(filter(_is_missing, paths))}


def _is_missing(path: str) -> bool:
    """Only a deploy can tell of a path that is in someone's home, or closed to this user."""
    with contextlib.suppress(PermissionError):
        return os.path.isabs(path) and not Path(path).exists()
    return False


def _model_of(server: RunningServer) -> Path | None:
    options = {} if server.problem else server.translation.options
    if not (model := str(options.get("model") or "")):
        return None
    if Path(server.cwd, model).exists() or not looks_like_hub_id(model):
        return Path(server.cwd, model)
    env = server.process.environment()
    home = env.get("HOME") or server.process.account().home or "/"
    return next(iter(cached_snapshots(model, env, home, options)), None)


def drafters_beside(model: Path) -> Iterator[str]:
    """Yield the DFlash drafters of its width that are in its folder, in the one above, or in its hub cache."""
    target = Target.at(model)
    width = language_model(target.facts()["config"]).get("hidden_size")
    top = next((each for each in target.path.parents if each.name.startswith("models--")), target.path)
    places = (path for folder in (top.parent, target.path) for path in sorted(folder.iterdir())[:_MOST_LOOKED_AT])
    for path in places:
        with contextlib.suppress(DeployError, OSError, KeyError):
            if path != top and (path.is_dir() or (path.suffix == ".safetensors" and "-of-" not in path.name)):
                drafter = Drafter.at(path)
                if _width_of(drafter) == width:
                    yield str(drafter.path)


def _width_of(drafter: Drafter) -> int | None:
    if len(drafter.weights) > _MOST_SHARDS:
        return None
    shapes = {name: each.shape for file in drafter.weights for name, each in read_header(file).tensors.items()}
    return int(math.prod(plain_tensors(shapes)["hidden_norm.weight"]))
