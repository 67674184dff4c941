"""Fetching a container image, and deleting it again. Each that we fetched has a record, and no other is deleted."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import nearest_existing, read_record, write_record
from .._core.layout import Layout
from .._core.serial import from_json, to_json
from .._host.commands import CommandError
from .._host.container_engine import ContainerEngine
from .marks import Marks

# Allowances, not measurements: the layers are kept beside what they unpack to until the pull ends.
_ROOM_PER_COMPRESSED_BYTE = 3.5
_ROOM_FOR_MAKERS_IMAGE = 35 << 30
_ROOM_FOR_ANY_IMAGE = 1 << 30
_MANIFEST_TIMEOUT = 20


@dataclass(frozen=True)
class Fetched:
    engine: ContainerEngine
    # An image that was loaded may have lost the name that it was asked for by, such as its digest.
    name: str
    tags: list[str]


def record_of(layout: Layout, image_id: str) -> Path:
    return layout.images / image_id.removeprefix("sha256:")


def _fetched(record: Path) -> Fetched | None:
    with contextlib.suppress(DeployError, OSError, TypeError):
        return from_json(Fetched, read_record(record) or {})
    return None


def records(layout: Layout) -> list[Path]:
    return [path for path in sorted(layout.images.glob("[0-9a-f]" * 64)) if _fetched(path)]


def find_image(layout: Layout, engine: ContainerEngine, name: str) -> str | None:
    """Return its id."""
    loaded = (path.name for path in records(layout) if (each := _fetched(path)) and each.name == name)
    return next(filter(None, map(engine.image_id, (name, *loaded))), None)


def room_to_pull(engine: ContainerEngine, name: str) -> int:
    verbose, sizes = ["--verbose"] * (engine.name == "docker"), []
    with contextlib.suppress(CommandError, ValueError):
        sizes = list(_sizes(json.loads(engine.run("manifest", "inspect", *verbose, name, timeout=_MANIFEST_TIMEOUT))))
    guess = _ROOM_FOR_MAKERS_IMAGE if re.search("vllm/vllm-openai|nvcr.io/", name) else _ROOM_FOR_ANY_IMAGE
    return int(max(sizes, default=0) * _ROOM_PER_COMPRESSED_BYTE) or guess


def _sizes(manifest: object) -> Iterator[int]:
    """Yield the compressed size for each platform."""
    if isinstance(manifest, dict):
        yield sum(layer["size"] for layer in manifest.get("layers") or [])
        manifest = list(manifest.values())
    for each in manifest if isinstance(manifest, list) else []:
        yield from _sizes(each)


def check_room(engine: ContainerEngine, name: str, needed: int, arriving: tuple[Path, int] | None = None) -> None:
    """`arriving` is the folder and the bytes of an archive that has yet to come."""
    storage = nearest_existing(Path(engine.storage()))
    if arriving and nearest_existing(arriving[0]).stat().st_dev == storage.stat().st_dev:
        needed += arriving[1]
    if needed > (free := shutil.disk_usage(storage).free):
        raise DeployError(
            f"The image {name} needs about {needed / 2**30:.1f} GiB under {storage}, which has {free / 2**30:.1f} GiB "
            f"free. Make room, or put it there yourself with `{engine.name} pull` or `{engine.name} load`."
        )


def pull(engine: ContainerEngine, name: str, *options: str) -> None:
    # Proxies and logins may be in our environment.
    env = {**os.environ, **engine.env} if engine.owner.uid == os.geteuid() else engine.env
    try:
        replace(engine, env=env).run("pull", "--quiet", *options, name, timeout=None)
    except CommandError as error:
        # podman has no default registry.
        if "short-name" not in str(error) or name.startswith("docker.io/"):
            raise
        pull(engine, f"docker.io/{name}", *options)


@dataclass(frozen=True)
class Images:
    layout: Layout
    instance: str
    engine: ContainerEngine

    def pull(self, name: str) -> str:
        before = self._ids()
        pull(self.engine, name)
        return self._note(name, name, before)

    def load(self, name: str, archive: Path) -> str:
        before = self._ids()
        said = self.engine.run("load", "--input", str(archive), timeout=None)
        return self._note(name, [name, *re.findall(r"Loaded image[^:]*: ([^\s,]+)", said)][-1], before)

    def keep(self, image_id: str) -> None:
        """Keep one of ours from being pruned before a release names it."""
        if (record := record_of(self.layout, image_id)).exists():
            Marks(self.layout, self.instance).add([record])

    def _ids(self) -> set[str]:
        return set(re.findall("[0-9a-f]{64}", self.engine.run("images", "--quiet", "--no-trunc")))

    def _note(self, name: str, known_as: str, before: Collection[str]) -> str:
        if (image := self.engine.find("image", known_as)) is None:
            raise DeployError(f"{self.engine.name} has fetched {name}, and does not list it. Try that by hand.")
        record = record_of(self.layout, image["Id"])
        if record.name not in before or record.exists():
            write_record(record, to_json(Fetched(self.engine, name, image["RepoTags"] or [])))
        self.keep(record.name)
        return f"sha256:{record.name}"


def discard(record: Path) -> bool:
    """Delete an image and its record, unless a container uses it or it has been tagged since. Say whether it went."""
    if (fetched := _fetched(record)) is None:
        return False
    if not fetched.engine.answers():
        raise DeployError(
            f"{fetched.engine.name} does not answer, so {fetched.name} cannot be deleted. Start it, and run again."
        )
    if image := fetched.engine.find("image", record.name):
        tags = image["RepoTags"] or []
        try:
            if not set(tags) <= set(fetched.tags) or fetched.engine.names("--all", f"--filter=ancestor={record.name}"):
                return False
            fetched.engine.run("rmi", *(tags or [record.name]), timeout=600)
        except CommandError:
            return False
    record.unlink()
    return True
