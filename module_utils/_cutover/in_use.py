"""Which of our files a release or a running server relies on: a runtime, a model, the log that we gave it."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._adoption.running import running_servers
from .._adoption.titles import original_argv
from .._host.processes import with_descendants
from .._records.instance import Instance
from .._records.release import Release, paths_in
from .._services.choose import service_for


def in_use(paths: Iterable[Path], instance: Instance, releases: Iterable[Release]) -> list[Path]:
    """Return those that the releases need, or any server of the operator's that is running."""
    return _needed(paths, instance, {*_of_running_servers(instance), *_files(releases)})


def used_by(paths: Iterable[Path], instance: Instance, releases: Iterable[Release]) -> list[Path]:
    return _needed(paths, instance, _files(releases))


def _files(releases: Iterable[Release]) -> set[str]:
    return {file for release in releases for file in release.files}


def _needed(paths: Iterable[Path], instance: Instance, named: set[str]) -> list[Path]:
    root = instance.layout.root.resolve()
    used = _with_links(map(Path, filter(os.path.lexists, named)), root)
    holding = {folder for path in used for folder in (path, *path.parents)}
    # A server that merely runs in dflash_root, or keeps its cache in models/, does not use all that lies below.
    whole = {path for path in used if root in path.parent.parents}
    return [path for path in paths if (real := _real(path)) in holding or not whole.isdisjoint(real.parents)]


def _real(path: Path) -> Path:
    """Resolve all but the last step, so that a link is told from what it leads to."""
    return Path(os.path.realpath(path.parent), path.name)


def _of_running_servers(instance: Instance) -> Iterator[str]:
    current = [(each, each.current()) for each in (instance, *instance.neighbours())]
    services = [service_for(each, release) for each, release in current if release and not release.adopted]
    ours = {process for service in services for process in service.processes()}
    for process in with_descendants(each.process for each in running_servers() if each.process not in ours):
        words = [process.link("cwd"), process.link("exe"), *process.open_files().values(), *original_argv(process)]
        with contextlib.suppress(OSError):
            words += process.environment().values()
        yield from paths_in(words, process.link("cwd") or "/")


def _with_links(paths: Iterable[Path], root: Path) -> set[Path]:
    """Add where links lead: a model's folder holds links to blobs, and a runtime's Python is a link too."""
    waiting, seen = [(path, True) for path in paths], set()
    while waiting:
        path, is_named = waiting.pop()
        # A folder that a link has led to must still be opened if it is named as well.
        if (path := _real(path), is_named) in seen:
            continue
        seen.add((path, is_named))
        with contextlib.suppress(OSError):
            if path.is_symlink():
                waiting.append((path.parent / os.readlink(path), is_named))
            elif path.is_dir() and is_named:
                inside = path.rglob("*") if path.parent == root / "models" else path.iterdir()
                waiting += [(each, False) for each in inside if each.is_symlink()]
    return {path for path, _ in seen}
