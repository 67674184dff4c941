"""What the controller has for a host that installs vLLM: uv, the constraints, and wheels if the host has no index."""

import importlib.metadata
import os
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json, read_record, short_digest, waiting_turn, write_record
from ...module_utils._host.commands import CommandError, run
from ...module_utils._runtime.managed import ManagedRuntime
from ...module_utils._runtime.recipe import Recipe
from ...module_utils._runtime.sources import Sources, split_login
from ...module_utils._runtime.uv import UV_VERSION, Uv
from ...module_utils._runtime.wheel_platform import WheelPlatform
from .._controller import paths
from .._controller.libraries import require

_DOWNLOADS_AT_ONCE = 4
# pip takes a second to start, and keeps nothing of a batch that fails.
_BATCH = 8


def cpu_constraints() -> str:
    return (paths.ROLES / "vllm/files/cpu-constraints.txt").read_text(encoding="utf-8")


def install_here(runtime: ManagedRuntime) -> None:
    """Install on the controller itself, as the demo does."""
    runtime.check_host()
    if not runtime.installed:
        uv = _own_uv()
        runtime.install(uv, uv.reachable(runtime.recipe().project), cpu_constraints())


def uv_for(platform: WheelPlatform) -> Path:
    """Return the controller's own uv, or one that is fetched where that is another version or for another system."""
    own, installed = _own_uv(), importlib.metadata.distribution("uv")
    if installed.version == UV_VERSION and f"manylinux_2_17_{platform.machine}" in (installed.read_text("WHEEL") or ""):
        return own.program
    folder = paths.cache() / f"uv-{UV_VERSION}-{platform.machine}"
    with waiting_turn(paths.cache() / "uv.lock"), tempfile.TemporaryDirectory(dir=paths.cache()) as scratch:
        if not folder.exists():
            try:
                sources = own.reachable("uv")
                options = ["--no-cache", "--python", sys.executable, *platform.uv_options(), *sources.uv_options()]
                own.run(sources, "pip", "install", f"uv=={UV_VERSION}", "--target", scratch, *options)
            except DeployError as error:
                raise DeployError(
                    f"The controller cannot fetch uv {UV_VERSION} for Linux on {platform.machine}. Give it an index "
                    f"that has it, or put it on the host as tools/uv-{UV_VERSION}/bin/uv under dflash_root. {error}"
                ) from error
            Path(scratch, "bin").rename(folder)
    return folder / "uv"


def wheels_for(recipe: Recipe) -> dict[str, Path]:
    """Return the files by name. Hosts of one platform get the same set, which is resolved and fetched once."""
    lists = recipe.lists(cpu_constraints())
    content = short_digest([asdict(recipe), lists, UV_VERSION])
    folder = paths.cache() / f"wheels/{recipe.project}-{recipe.version}-{recipe.platform.machine}-{content}"
    manifest = folder / "complete.json"
    with waiting_turn(folder / ".lock"):
        names = (read_record(manifest) or {}).get("wheels")
        if not names or not all((folder / name).is_file() for name in names):
            names = _fetch(recipe, lists, folder)
            write_record(manifest, {"wheels": names})
    return {name: folder / name for name in names}


def _own_uv() -> Uv:
    require("uv", "to install vLLM")
    from uv import find_uv_bin

    return Uv(Path(find_uv_bin()))


def _fetch(recipe: Recipe, lists: dict[str, str], folder: Path) -> list[str]:
    """uv resolves, since pip would judge each dependency's markers by the controller. pip downloads: uv cannot."""
    require("pip", "to fetch wheels for a host")
    uv = _own_uv()
    sources = uv.with_torch(uv.reachable(recipe.project), recipe)
    try:
        lock = tomllib.loads(uv.resolve(sources, lists, *recipe.platform.uv_options()))
    except CommandError as error:
        raise DeployError(f"{sources} has no set of wheels for {recipe} and {recipe.platform}. {error}") from None
    links = dict(_choose(package["wheels"], lists["requirements"]) for package in lock["packages"])
    wanted = [name for name in links if not (folder / name).is_file()]
    batches = ({name: links[name] for name in wanted[at : at + _BATCH]} for at in range(0, len(wanted), _BATCH))
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        list(pool.map(lambda batch: _download(batch, sources, recipe, folder), batches))
    return list(links)


def _choose(wheels: list[Json], requirements: str) -> tuple[str, str]:
    """Return a wheel's name and link. uv lists only those that suit the platform, and a pinned hash allows only one."""
    wheel = max(wheels, key=lambda each: each.get("hashes", {}).get("sha256", "none") in requirements)
    url = split_login(wheel["url"])[0] if "url" in wheel else Path("/", wheel["path"]).as_uri()
    checksum = wheel.get("hashes", {}).get("sha256")
    return os.path.basename(unquote(urlsplit(url).path)), f"{url}#sha256={checksum}" if checksum else url


def _download(links: dict[str, str], sources: Sources, recipe: Recipe, folder: Path) -> None:
    """A wheel enters the folder only once it is whole and has the index's checksum."""
    tags = {tag for name in links for tag in name.removesuffix(".whl").rpartition("-")[2].split(".")}
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        Path(scratch, "links.txt").write_text("\n".join(links.values()), encoding="utf-8")
        command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-input", "--no-cache-dir"]
        command += ["--disable-pip-version-check", f"--dest={scratch}", f"--requirement={scratch}/links.txt"]
        command += [f"--python-version={recipe.platform.python}", *(f"--platform={tag}" for tag in tags)]
        try:
            run(command, env={**sources.pip_environment(), "TMPDIR": scratch}, timeout=None)
        except CommandError as error:
            raise DeployError(f"A wheel could not be fetched from {sources}. {sources.redact(str(error))}") from None
        for name in links:
            Path(scratch, name).rename(folder / name)
