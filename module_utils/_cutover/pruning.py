"""Forgetting old releases, and deleting what only they used and what staging has abandoned."""

import contextlib
import re
import shutil
from pathlib import Path

from .._core.layout import Layout
from .._records.instance import Instance
from .._store.images import discard
from .._store.marks import Marks, is_recent
from .in_use import in_use, used_by

# The names that staging gives. dflash_root may be a disk where the operator has a models/ of their own.
OUR_NAMES = re.compile(r"(blobs|images)/[0-9a-f]{64}|(drafters|models)/[0-9a-f]{12}|runtimes/vllm-.+-(cuda|cpu)")
# The hub names its small files by SHA-1.
_ON_ITS_WAY = re.compile(r"(incoming/\d+/|blobs/\.)(?P<checksum>[0-9a-f]{64}|[0-9a-f]{40})")


def prune(instance: Instance, keep: int) -> None:
    """Keep the current release and the way back before any that was refused or left, and the original always."""
    marks = Marks(instance.layout, instance.name)
    with marks.turn():
        _prune(instance, keep, marks)
        _delete_unfinished(instance.layout, marks)


def _prune(instance: Instance, keep: int, marks: Marks) -> None:
    state, releases = instance.state(), {release.id: release for release in instance.releases()}
    newest_first = sorted(releases, key=lambda each: instance.release_file(each).stat().st_mtime_ns, reverse=True)
    way_back = [each for each in (*state.earlier, state.current) if each]
    original = [each for each in way_back if instance.release(each).adopted][:1]
    by_worth = [each for each in dict.fromkeys([*reversed(way_back), *newest_first]) if each not in original]
    doomed = set(by_worth[keep:])
    abandoned = marks.ever_staged() - marks.staged_lately()
    if not doomed and not abandoned:
        return
    kept = [release for release in releases.values() if release.id not in doomed]
    kept += [release for neighbour in instance.neighbours() for release in neighbour.releases()]
    layout = instance.layout
    stores = (layout.blobs, layout.drafters, layout.images, layout.models, layout.runtimes)
    stored = [path for store in stores for path in store.glob("*")]
    unused = abandoned.union(used_by(stored, instance, map(releases.__getitem__, doomed)))
    unused = {path for path in unused if OUR_NAMES.fullmatch(f"{path.parent.name}/{path.name}")}
    unused -= marks.staged_lately(by_others=True).union(in_use(unused, instance, kept))
    # In this order, a crash can leave files that nothing names, but no name without its files.
    instance.save_state(state.without(doomed))
    for release_id in doomed:
        instance.release_file(release_id).unlink()
        for path in (instance.folder / "supervisord" / release_id, *instance.folder.glob(f"logs/{release_id}.log*")):
            _delete(path)
    for path in unused:
        if path.parent != layout.images:
            _delete(path)
        elif path.exists() and not discard(path):
            continue
        marks.forget(path)


def _delete_unfinished(layout: Layout, marks: Marks) -> None:
    wanted = marks.staged_lately()
    for path in (*layout.incoming.glob("*/*"), *layout.blobs.glob(".*")):
        ours = _ON_ITS_WAY.fullmatch(str(path.relative_to(layout.root)))
        # Another instance may admit it at any moment.
        with contextlib.suppress(FileNotFoundError):
            if ours and layout.blobs / ours["checksum"] not in wanted and not is_recent(path):
                path.unlink()


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        # A runtime counts as whole for as long as it has this.
        (path / "installed.json").unlink(missing_ok=True)
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
