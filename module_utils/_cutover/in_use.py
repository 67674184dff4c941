"""Which of our files the operator's servers have come to rely on: a runtime, a model, the log that we gave them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .._adoption.running import running_servers
from .._adoption.titles import original_argv
from .._host.processes import with_descendants
from .._records.instance import Instance
from .._records.release import Release
from .._services.choose import service_for

# A path may be an option's value, a member of a list such as PATH, or a string in JSON.
_SEPARATORS = re.compile(r'[=:,"]')


def in_use(paths: Sequence[Path], instance: Instance, serving: Release | None) -> list[Path]:
    root = instance.layout.root.resolve()
    used = _with_links({*_of_running_servers(instance), *(_of_record(serving) if serving else ())}, root)
    holding = {folder for path in used for folder in (path, *path.parents)}
    # A server that merely runs in dflash_root, or keeps its cache in models/, does not use all that lies below.
    whole = {path for path in used if root in path.parent.parents}
    return [path for path in paths if (real := _real(path)) in holding or not whole.isdisjoint(real.parents)]


def _real(path: Path) -> Path:
    """Resolve all but the last step, so that a link is told from what it leads to."""
    return Path(os.path.realpath(path.parent), path.name)


def _paths_in(words: Iterable[object], cwd: str) -> Iterator[Path]:
    for word in map(str, filter(None, words)):
        for part in {word, *_SEPARATORS.split(word)}:
            if part and os.path.lexists(path := os.path.abspath(os.path.join(cwd, part))):
                yield Path(path)


def _of_record(release: Release) -> Iterator[Path]:
    for launch in filter(None, (release.launch, release.loop)):
        words = [launch.program, launch.cwd, launch.stdout, launch.stderr, *launch.argv, *launch.env.values()]
        # The options hold what a config file said, and a container's paths as the host knows them.
        yield from _paths_in([*words, *release.profile.options.values()], launch.cwd)


def _of_running_servers(instance: Instance) -> Iterator[Path]:
    current = [(each, each.current()) for each in (instance, *instance.neighbours())]
    services = [service_for(each, release) for each, release in current if release and not release.adopted]
    ours = {process for service in services for process in service.processes()}
    for process in with_descendants(each.process for each in running_servers() if each.process not in ours):
        words = [process.link("cwd"), process.link("exe"), *process.open_files().values(), *original_argv(process)]
        with contextlib.suppress(OSError):
            words += process.environment().values()
        yield from _paths_in(words, process.link("cwd") or "/")


def _with_links(paths: Iterable[Path], root: Path) -> set[Path]:
    """Add where links lead: a model's folder holds links to blobs, and a runtime's Python is a link too."""
    waiting, seen = [(path, True) for path in paths], set()
    while waiting:
        path, is_named = waiting.pop()
        if (path := _real(path)) in seen:
            continue
        seen.add(path)
        with contextlib.suppress(OSError):
            if path.is_symlink():
                waiting.append((path.parent / os.readlink(path), is_named))
            elif path.is_dir() and is_named:
                inside = path.rglob("*") if path.parent == root / "models" else path.iterdir()
                waiting += [(each, False) for each in inside if each.is_symlink()]
    return seen
