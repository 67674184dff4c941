"""What the controller tells a host of its files. Each is hashed once, and the answers are remembered."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from ...module_utils._core.transfer import Delivery
from ...module_utils._store.checkpoints import sha256_with_checkpoints
from ...module_utils._store.store import provisional_name
from .._controller import paths

_HASHES_AT_ONCE = 4
# A smaller file is hashed in less time than it takes to ask the host.
_LARGE = 128 << 20


def checksums_of(files: Iterable[Path]) -> list[str]:
    with ThreadPoolExecutor(_HASHES_AT_ONCE) as pool:
        return list(pool.map(lambda file: paths.memo().sha256(file, _hash), files))


def _hash(file: Path) -> str:
    checksum, checkpoints = sha256_with_checkpoints(file)
    _checkpoints(checksum, lambda: checkpoints)
    return checksum


def _checkpoints(checksum: str, found: Callable[[], list[str]] = list) -> list[str]:
    return paths.memo().recall(["checkpoints", checksum], found, keep=bool)


def _is_large(file: Path) -> bool:
    return file.stat().st_size >= _LARGE


def unhashed(files: Mapping[str, Path]) -> dict[str, str]:
    """Return a provisional name for each large file whose checksum is not known yet."""
    slow = (name for name, file in files.items() if _is_large(file) and not paths.memo().knows_sha256(file))
    return {name: provisional_name(files[name]) for name in slow}


def with_files(delivery: Delivery, files: Mapping[str, Path], provisional: Mapping[str, str]) -> Delivery:
    """Describe the files. Those that have a provisional name go by that, and are not hashed."""
    hashed = {name: file for name, file in files.items() if name not in provisional}
    checksums = {**dict(zip(hashed, checksums_of(hashed.values()), strict=True)), **provisional}
    large = {checksums[name]: file for name, file in hashed.items() if _is_large(file)}
    return replace(
        delivery,
        checksums=checksums,
        sizes={checksums[name]: file.stat().st_size for name, file in files.items()},
        provisional=list(provisional.values()),
        former_names={checksum: provisional_name(file) for checksum, file in large.items()},
        checkpoints={checksum: _checkpoints(checksum) for checksum in large},
    )
