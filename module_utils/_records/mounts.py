"""What a container must have mounted in order to read some paths as the host does, links included."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .._host.accounts import Account

_MOST_COPIES = 4


def mounts_for(paths: Iterable[str], user: Account) -> dict[str, str]:
    """Return each source by its mount point. A path that is missing may be one of the image's own."""
    mounts: dict[str, str] = {}
    waiting = [(path, os.path.realpath(path)) for path in sorted(map(os.path.normpath, paths), reverse=True)]
    while waiting:
        point, source = waiting.pop()
        if any(map(Path(point).is_relative_to, mounts)) or not os.path.exists(source):
            continue
        mounts[point] = source
        # Links may lead in a circle.
        for link in _links_in(source) if list(mounts.values()).count(source) <= _MOST_COPIES else ():
            inside = os.path.join(point, os.path.relpath(link, source))
            if _may_follow(link, user) and not Path(source).is_relative_to(os.path.realpath(link)):
                waiting.append(_widened(os.path.join(os.path.dirname(inside), os.readlink(link)), link))
    return dict(sorted(mounts.items()))


def _links_in(folder: str) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from filter(os.path.islink, (os.path.join(parent, name) for name in (*folders, *files)))


def _may_follow(link: str, user: Account) -> bool:
    """A mount passes over the folders above its source, so a user's link must not open another's closed folder."""
    return os.path.exists(link) and (os.lstat(link).st_uid in (0, os.stat(link).st_uid) or user.may(os.R_OK, link))


def _widened(point: str, link: str) -> tuple[str, str]:
    """One mount serves for all the shards in a hub cache or in our store."""
    inside, source = Path(os.path.normpath(point)), Path(os.path.realpath(link))
    if inside.parts[-2:] == source.parts[-2:] == ("blobs", source.name):
        return str(inside.parent), str(source.parent)
    return str(inside), str(source)
