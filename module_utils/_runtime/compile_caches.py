"""What vLLM, Triton and FlashInfer compile at a first start, packed on one host and unpacked on another.

Both are done as the server's user, who owns those folders and could lead root astray with a link.
"""

from __future__ import annotations

import os
import re
import shutil
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from .._core.errors import DeployError
from .._core.files import short_digest
from .._gpus.nvidia import Gpu
from .._host.commands import run
from .._host.impersonation import as_user
from .._records.release import Launch, Release

MOST_BYTES = 4 << 30
# The cutover needs room too.
_LEFT_FREE = 1 << 30
# The rest of vLLM's folder is about that one host, such as which of its GPUs can reach one another.
_OF_VLLM = ("torch_compile_cache", "modelinfos", "deep_gemm", "flashinfer_autotune_cache")
_NOT_COMPILED = re.compile(r".*\.(lock|log)")
# These differ between like hosts, and change nothing that is compiled.
_OF_THE_HOST = ("host", "port", "served-model-name", "gpu-memory-utilization")
# FlashInfer builds with ninja, which rebuilds a file whose time is a nanosecond off. tar keeps only a float.
_MTIME = "DFLASH.mtime_ns"
_UNPACKING = ".dflash-unpacking"


def cache_key(release: Release, gpus: Sequence[Gpu], version: str | None) -> str | None:
    """Hosts with the same key compile the same. The engines key each entry too, and pass over one that is stale."""
    cards = [(gpu.name, gpu.driver_version) for gpu in gpus if gpu.uuid in release.footprint.gpus]
    options = {name: value for name, value in release.options.items() if name not in _OF_THE_HOST}
    return short_digest([cards, version, release.launch.program, options]) if cards and release.rank[1] == 1 else None


def _folders(launch: Launch) -> dict[str, Path]:
    env = launch.env
    home = env.get("HOME", launch.cwd)
    vllm = env.get("VLLM_CACHE_ROOT") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/vllm"
    places = {
        **{name: f"{vllm}/{name}" for name in _OF_VLLM},
        "triton": env.get("TRITON_CACHE_DIR") or f"{env.get('TRITON_HOME') or home}/.triton/cache",
        "flashinfer": f"{env.get('FLASHINFER_WORKSPACE_BASE') or home}/.cache/flashinfer",
    }
    folders = {
        name: Path(launch.cwd, home + place[1:] if place[:2] == "~/" else place) for name, place in places.items()
    }
    # Of a container's folders, only its home is known to be the host's too.
    return {name: folder for name, folder in folders.items() if not launch.image or folder.is_relative_to(home)}


def _files(launch: Launch) -> Iterator[tuple[str, Path]]:
    for name, folder in _folders(launch).items():
        for path in sorted(folder.rglob("*")):
            is_left_over = _NOT_COMPILED.fullmatch(path.name) or _UNPACKING in path.parts
            if path.is_file() and not path.is_symlink() and not is_left_over:
                yield f"{name}/{path.relative_to(folder)}", path


def _check_room(file: BinaryIO, size: int) -> None:
    disk = os.fstatvfs(file.fileno())
    if disk.f_bavail * disk.f_frsize < size + _LEFT_FREE:
        raise DeployError(f"They would leave less than {_LEFT_FREE >> 30} GiB free on the disk.")


def pack(launch: Launch, archive: BinaryIO) -> int:
    """Return the number of files."""

    def work() -> int:
        files = dict(_files(launch))
        if (size := sum(path.stat().st_size for path in files.values())) > MOST_BYTES:
            raise DeployError(f"They take {size >> 20} MiB, and the limit is {MOST_BYTES >> 20}. Delete the old ones.")
        _check_room(archive, size)
        with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1, dereference=True) as tar:
            for name, path in files.items():
                with path.open("rb") as file:
                    member = tar.gettarinfo(arcname=name, fileobj=file)
                    member.pax_headers = {_MTIME: str(os.fstat(file.fileno()).st_mtime_ns)}
                    tar.addfile(member, file)
        archive.flush()
        return len(files)

    return as_user(launch.user, work)


def unpack(launch: Launch, archive: BinaryIO) -> bool:
    """Say whether that added anything. No file is replaced, since the old server may be using it."""

    def work() -> bool:
        folders, is_changed = _folders(launch), False
        try:
            _discard_unfinished(folders)
            with tarfile.open(fileobj=archive) as tar:
                for member in tar:
                    name, *parts = member.name.split("/")
                    if name in folders and member.isfile() and ".." not in parts:
                        is_changed |= _extract(tar, member, folders[name], Path(*parts))
            for folder in (each for each in folders.values() if (each / _UNPACKING).is_dir()):
                # After a power cut, an empty file would be taken for a compiled one.
                run(["sync", "-f", folder], timeout=None)
                _merge(folder / _UNPACKING, folder)
        finally:
            _discard_unfinished(folders)
        return is_changed

    return as_user(launch.user, work)


def _discard_unfinished(folders: dict[str, Path]) -> None:
    for folder in folders.values():
        shutil.rmtree(folder / _UNPACKING, ignore_errors=True)


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, name: Path) -> bool:
    source, path = tar.extractfile(member), folder / _UNPACKING / name
    if source is None or os.path.lexists(folder / name):
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        _check_room(file, member.size)
        shutil.copyfileobj(source, file)
    path.chmod(member.mode & 0o755)
    os.utime(path, ns=(mtime := int(member.pax_headers.get(_MTIME, 0)), mtime))
    return True


def _merge(source: Path, destination: Path) -> None:
    """A folder that is new appears whole or not at all."""
    for path in list(source.iterdir()):
        if not os.path.lexists(destination / path.name):
            path.rename(destination / path.name)
        elif path.is_dir():
            _merge(path, destination / path.name)
