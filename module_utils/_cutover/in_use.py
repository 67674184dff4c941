"""Which of our files a release or a running server relies on: a runtime, a model, the log that we gave it."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._adoption.running import running_servers
from .._adoption.titles import original_argv
from .._host.commands import CommandError
from .._host.container_engine import ContainerEngine, every_engine
from .._host.processes import all_processes, with_descendants
from .._records.instance import Instance
from .._records.release import RELEASE_LABEL, Release, paths_in
from .._services.choose import service_for
from .._store.images import record_of


def in_use(paths: Iterable[Path], instance: Instance, releases: Iterable[Release]) -> list[Path]:
    """Return those that the releases need, or any server of the operator's that is running, or any container."""
    if not (paths := list(paths)):
        return []
    named = {*_of_running_servers(instance), *_of_containers(instance), *_files(instance, releases)}
    return _needed(paths, instance, named)


def used_by(paths: Iterable[Path], instance: Instance, releases: Iterable[Release]) -> list[Path]:
    return _needed(paths, instance, _files(instance, releases))


def _files(instance: Instance, releases: Iterable[Release]) -> set[str]:
    files: set[str] = set()
    for release in releases:
        files.update(
            release.files, [str(record_of(instance.layout, release.launch.program))] * bool(release.launch.image)
        )
    return files


def _of_containers(instance: Instance) -> Iterator[str]:
    """A mount above dflash_root, such as a monitoring agent's of /, is no sign of use."""
    layout, known = instance.layout, [each.container_engine for each in instance.releases()]
    # A question would wake a Docker that sleeps behind its socket, and with it the containers that restart.
    has_docker = any(each.name == "dockerd" for each in all_processes())
    stores = (layout.blobs, layout.drafters, layout.models, layout.runtimes)
    for engine in (each for each in every_engine(known) if has_docker or each.name != "docker"):
        for source in _mounted(engine):
            yield source
            if layout.root.resolve() in (mount := Path(source).resolve(), mount.parent):
                yield from (
                    str(path) for each in stores if each.resolve().is_relative_to(mount) for path in each.glob("*")
                )


def _mounted(engine: ContainerEngine) -> Iterator[str]:
    """Stopped containers count too. Ours do not: their releases say what they need."""
    with contextlib.suppress(CommandError):
        for name in engine.names("--all") - engine.names("--all", f"--filter=label={RELEASE_LABEL}"):
            if details := engine.find("container", name):
                yield from (mount["Source"] for mount in details["Mounts"] or [] if mount.get("Source"))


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
    servers = [each for each in running_servers() if each.process not in ours]
    for server in (each for each in servers if each.container and not each.problem):
        yield from paths_in(server.translation.options.values(), "/")
    for process in with_descendants(each.process for each in servers):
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
