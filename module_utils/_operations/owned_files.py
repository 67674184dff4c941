"""Telling our files under dflash_root from the operator's, whose disk it may be. A name alone is seldom enough."""

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from .._core.layout import Layout
from .._cutover.pruning import OUR_NAMES
from .._records.instance import Instance
from .._store import images

# What a folder is renamed to before it is deleted, since that may take its marks first.
DOOMED = ".dflash-removed-"
# The locks go last, so that a removal that was cut short still knows the folder.
_MARKS = ("state.json", "releases", "claim.lock", "lock")
_ID = "[0-9a-f]{12}"


def is_installed(instance: Instance) -> bool:
    return any((instance.folder / mark).exists() for mark in _MARKS)


def of_instance(instance: Instance) -> list[Path]:
    """Logs are listed one by one, since a restored server may be writing to one."""
    staged = [mark for mark in _staging_marks(instance.layout) if mark.parents[1].name == instance.name]
    if not is_installed(instance):
        return staged
    rest = [path for path in _named(instance.folder, ".*") if path.name not in ("logs", *_MARKS)]
    marks = [instance.folder / mark for mark in _MARKS if (instance.folder / mark).exists()]
    return [*staged, *_named(instance.folder / "logs", ".*"), *rest, *marks]


def other_instances(instance: Instance) -> list[str]:
    """One that has only been sent weights has no folder yet."""
    staging = {mark.parents[1].name for mark in _staging_marks(instance.layout)} - {instance.name}
    return sorted({*staging, *(each.name for each in instance.neighbours() if is_installed(each))})


def shared(layout: Layout, known_drafters: Collection[str]) -> list[Path]:
    """Return what the instances share, in an order that leaves the evidence for each until it has gone."""
    inboxes = _named(layout.incoming, r"\d+")
    links = [link for folder in _named(layout.models, _ID) for link in _links_to_blobs(layout, folder)]
    return [
        *(path for folder in folders(layout) for path in _named(folder, f"{re.escape(DOOMED)}.*")),
        *_drafter_files(layout, known_drafters),
        *_blobs(layout, links),
        *links,
        *_installations(layout),
        *images.records(layout),
        *(path for inbox in inboxes for path in _named(inbox, "landing|[0-9a-f]{40}|[0-9a-f]{64}")),
        *_named(layout.memo().folder, rf"\.?((hub-)?{_ID}\.(json.*|lock)|calibration\.lock)"),
        *([layout.calibration] if (layout.calibration / "_calibration").is_dir() else []),
        *_named(layout.root, r"(blobs|hub|staged)\.lock|agent\.pyz|\.agent\.pyz\..*"),
    ]


def folders(layout: Layout) -> list[Path]:
    return [layout.root, layout.runtimes, layout.tools, layout.tools / "python", layout.tools / "supervisor"]


def empty_inboxes(layout: Layout) -> list[Path]:
    """A transfer leaves its inbox behind, with no file of ours to lead to it."""
    return [inbox for inbox in _named(layout.incoming, r"\d+") if inbox.is_dir() and not any(inbox.iterdir())]


def _named(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name)) if folder.is_dir() else []


def _links_to_blobs(layout: Layout, folder: Path) -> list[Path]:
    links = [path for path in folder.rglob("*") if path.is_symlink()] if not folder.is_symlink() else []
    return [link for link in links if Path(os.readlink(link)).parent == layout.blobs]


def _blobs(layout: Layout, links: Collection[Path]) -> list[Path]:
    """A hub cache names its files in the same way, so a blob is ours only if we have marked or linked it."""
    ours = {*(mark.name for mark in _staging_marks(layout)), *(Path(os.readlink(link)).name for link in links)}
    return [blob for blob in _named(layout.blobs, r"\.?[0-9a-f]{64}") if blob.name.lstrip(".") in ours]


def _staging_marks(layout: Layout) -> Iterator[Path]:
    for mark in sorted(layout.staged.glob("*/*/*")):
        if OUR_NAMES.fullmatch(f"{mark.parent.name}/{mark.name}") and mark.is_file() and not mark.stat().st_size:
            yield mark


def _drafter_files(layout: Layout, known: Collection[str]) -> Iterator[Path]:
    for folder in _named(layout.drafters, _ID):
        weights = _named(folder, r".*\.safetensors")
        if str(folder) in known or (weights and all(map(Path.is_symlink, weights))):
            yield from _named(folder, r"config\.json")
            yield from (path for path in _named(folder, ".*") if path.is_symlink() or path in weights)


def _installations(layout: Layout) -> Iterator[Path]:
    uvs = [uv for folder in _named(layout.tools, r"uv-\d[\d.]*") if (uv := folder / "bin/uv").is_file()]
    # uv's cache is there only after an installation that did not end.
    caches = _named(layout.tools, "uv-cache") if uvs else []
    for runtime in _named(layout.runtimes, "vllm-.+-(cuda|cpu)"):
        settings = runtime / "pyvenv.cfg"
        half_built = caches and settings.is_file() and "\nuv = " in settings.read_text(errors="replace")
        if (runtime / "installed.json").is_file() or half_built:
            yield runtime
    yield from _named(layout.runtimes, r"\.lock")
    yield from _links_to_blobs(layout, layout.tools / "wheels")
    library = layout.tools / "supervisor/supervisor"
    # Ours is only the part that runs.
    if (library / "supervisord.py").is_file() and not (library / "skel").exists():
        yield library
    if uvs:
        yield from _named(layout.tools / "python", r"cpython-.*|\.lock|\.temp|\.gitignore")
    yield from caches
    yield from uvs
