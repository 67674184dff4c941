"""Fetching vLLM's wheels for a host that cannot, from wherever the controller's pip takes packages."""

from __future__ import annotations

import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json, read_record, short_digest, waiting_turn, write_record
from ...module_utils._host.commands import CommandError, run
from ...module_utils._runtime.index import Wheel, answering, download
from ...module_utils._runtime.recipe import UV_VERSION, Recipe, project_for
from ...module_utils._runtime.sources import Sources, split_login
from .._controller import paths
from .._controller.libraries import require

# The versions of glibc that uv has a name for.
_GLIBCS = (28, *range(31, 41))
_DOWNLOADS_AT_ONCE = 4


def wheels_for(recipe: Recipe) -> dict[str, Path]:
    """Return the files by name. Hosts of one platform get the same set, which is resolved and fetched once."""
    folder = paths.cache() / "wheels" / _folder_name(recipe)
    manifest = folder / "complete.json"
    with waiting_turn(folder / ".lock"):
        names = (read_record(manifest) or {}).get("wheels")
        if not names or not all((folder / name).is_file() for name in names):
            names = _fetch(recipe, folder)
            write_record(manifest, {"wheels": names})
    return {name: folder / name for name in names}


def _folder_name(recipe: Recipe) -> str:
    content = short_digest([asdict(recipe), recipe.lists(), UV_VERSION])
    return f"{project_for(recipe.device)}-{recipe.version}-{recipe.platform.machine}-{content}"


def _fetch(recipe: Recipe, folder: Path) -> list[str]:
    sources = recipe.with_torch(answering(Sources.configured(), project_for(recipe.device)))
    wheels = _resolve(recipe, sources)
    wanted = [wheel for wheel in wheels if not (folder / wheel.name).is_file()]
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        list(pool.map(lambda wheel: download(sources, wheel, folder / wheel.name), wanted))
    return [wheel.name for wheel in wheels]


def _resolve(recipe: Recipe, sources: Sources) -> list[Wheel]:
    """`pip download --platform` would not do: it judges each dependency's markers by the controller."""
    require("uv", "to fetch wheels for a host")
    from uv import find_uv_bin

    platform = recipe.platform
    glibc = max(known for known in _GLIBCS if known <= platform.glibc)
    with tempfile.TemporaryDirectory(prefix="dflash-") as name:
        scratch = Path(name)
        lists = recipe.write_lists(scratch)
        (scratch / "uv.txt").write_text(f"uv=={UV_VERSION}")
        command: list[str | Path] = [
            *(find_uv_bin(), "pip", "compile", lists.pop("requirements"), scratch / "uv.txt"),
            *(f"--{option}={path}" for option, path in lists.items()),
            *("--python", sys.executable, f"--python-version={platform.python}", "--no-python-downloads"),
            *(f"--python-platform={platform.machine}-manylinux_2_{glibc}", "--only-binary=:all:"),
            *("--format=pylock.toml", "--no-header", "--quiet", *sources.uv_options()),
        ]
        try:
            lock = tomllib.loads(run(command, env=sources.uv_environment(), timeout=None))
        except CommandError as error:
            raise DeployError(
                f"{sources} has no set of wheels for {recipe} and {platform}. {sources.redact(str(error))}"
            ) from None
    return [_choose(package["wheels"], recipe) for package in lock["packages"]]


def _choose(entries: list[Json], recipe: Recipe) -> Wheel:
    """uv lists only wheels that suit the platform. One whose hash the recipe pins is the only one that will install."""
    wheels = [
        Wheel(
            split_login(entry["url"])[0] if "url" in entry else Path("/", entry["path"]).as_uri(),
            entry.get("hashes", {}).get("sha256"),
        )
        for entry in entries
    ]
    pinned = (wheel for wheel in wheels if wheel.sha256 and wheel.sha256 in recipe.lists()["requirements"])
    return next(pinned, wheels[0])
