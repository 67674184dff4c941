"""Providing a vLLM: the operator's own, or ours from the host's index or from wheels that the controller sends."""

from __future__ import annotations

import ctypes
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from .._core.files import write_atomically
from .._core.layout import Layout
from .._core.settings import Settings
from .._core.transfer import Delivery, Receipt
from .._store.marks import Marks
from .._store.store import Store, link_files, rsync_installer
from . import cpu_build
from .managed import ManagedRuntime
from .recipe import Recipe
from .runtime import Runtime
from .sources import Sources
from .uv import Unreachable, Uv
from .wheel_platform import WheelPlatform, no_python_error, suitable_python


@dataclass(frozen=True)
class RuntimeOffer:
    """What the controller gives a host to install with. `uv` is a path on the host."""

    cpu_constraints: str
    uv: str | None = None


@dataclass(frozen=True)
class WheelsRequest:
    recipe: Recipe
    # Why the host cannot fetch them itself.
    reason: str


@dataclass(frozen=True)
class ImageRequest:
    architecture: str
    # Why the host cannot pull it.
    reason: str


@dataclass(frozen=True)
class Provided:
    """A host's answer. It is final unless it needs something from the controller."""

    command: str
    python: str | None
    version: str | None
    changed: bool = False
    msg: str = ""
    notices: list[str] = field(default_factory=list)
    needs_uv: WheelPlatform | None = None
    needs_wheels: WheelsRequest | None = None
    needs_image: ImageRequest | None = None


def provide(settings: Settings, offer: RuntimeOffer, check_mode: bool) -> Provided:
    if settings.vllm_command:
        own = Runtime.named(settings.vllm_command)
        return Provided(str(own.command), own.python, None)
    return provide_managed(_pinned(settings), offer.cpu_constraints, offer.uv, check_mode)


def _pinned(settings: Settings) -> ManagedRuntime:
    return ManagedRuntime.pinned(Layout.at(settings.root), settings.device, settings.vllm_version)


def provide_managed(runtime: ManagedRuntime, cpu_constraints: str, sent_uv: str | None, check_mode: bool) -> Provided:
    runtime.check_host()
    notices = [cpu_build.NOTICE] if runtime.device == "cpu" else []
    present = Provided(str(runtime.command), str(runtime.python), runtime.version, notices=notices)
    if runtime.installed:
        return present
    recipe, python = runtime.recipe(), suitable_python()
    runtime.check_room()
    absent = replace(present, python=None, changed=True)
    if not sent_uv and not runtime.uv.exists():
        return replace(absent, needs_uv=recipe.platform)
    uv = _put_in_place(Path(sent_uv), runtime.uv, check_mode) if sent_uv else Uv(runtime.uv)
    action = f"{'Would install' if check_mode else 'Installed'} {recipe} in {runtime.folder}"
    try:
        sources = uv.reachable(recipe.project)
        if not check_mode:
            # A host with no index is not meant to download anything.
            with_kernels = runtime.device != "cpu" and sources.index is not None
            present = replace(present, notices=notices + runtime.install(uv, sources, cpu_constraints, with_kernels))
    except Unreachable as error:
        if python is None:
            raise no_python_error(str(error)) from error
        msg = f"{action}, from wheels that the controller fetches for {recipe.platform}. {error}"
        return replace(absent, msg=msg, needs_wheels=WheelsRequest(recipe, str(error)))
    return replace(absent if check_mode else present, changed=True, msg=f"{action}, from {sources}.")


def _put_in_place(sent: Path, place: Path, check_mode: bool) -> Uv:
    """A plan leaves nothing under dflash_root. It runs uv where it arrived, or from memory if that is noexec."""
    if not check_mode:
        write_atomically(place, sent.read_bytes(), 0o755)
    elif os.access(sent, os.X_OK):
        place = sent
    else:
        place = _file_in_memory("uv")
        place.write_bytes(sent.read_bytes())
    return Uv(place)


def _file_in_memory(name: str) -> Path:
    # conda's Python has no os.memfd_create.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), f"memfd:{name}")
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")


def install_from_wheels(settings: Settings, delivery: Delivery, check_mode: bool) -> Receipt:
    """Say which wheels are missing. Once none is, install them and delete them."""
    if check_mode:
        return Receipt(rsync_installer=rsync_installer(delivery))
    runtime = _pinned(settings)
    Marks(runtime.layout, settings.instance).add(runtime.layout.blobs / each for each in delivery.sizes)
    store, sizes, sender_uid = Store(runtime.layout), delivery.sizes, delivery.sender
    with runtime.turn():
        # Another instance on this host may have come first.
        if not runtime.installed:
            store.admit(sizes, sender_uid)
            if store.missing(sizes):
                runtime.check_room(store.bytes_to_arrive(sizes, sender_uid))
                return store.ask_for(delivery, what=None)
            _build_from_store(runtime, delivery.checksums)
        for checksum in sizes:
            for folder in (runtime.layout.blobs, store.inbox(sender_uid)):
                (folder / checksum).unlink(missing_ok=True)
    return Receipt(changed=True, python=str(runtime.python))


def _build_from_store(runtime: ManagedRuntime, checksums: Mapping[str, str]) -> None:
    folder = runtime.layout.tools / "wheels"
    shutil.rmtree(folder, ignore_errors=True)
    link_files(folder, {name: str(runtime.layout.blobs / checksum) for name, checksum in checksums.items()}, False)
    # The controller chose these wheels under the constraints.
    runtime.build(Uv(runtime.uv), Sources(find_links=[folder.as_uri()]), cpu_constraints="")
    shutil.rmtree(folder)
