"""Installing the managed vLLM from the host's own index or, failing that, from wheels that the controller sends."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from dataclasses import asdict

from .._core.files import Json
from .._core.transfer import Delivery, Receipt
from .._store.store import Store, link_files, rsync_installer
from . import cpu_build
from .build_tools import build_tools_warning
from .index import Unreachable
from .managed import ManagedRuntime
from .sources import Sources
from .wheel_platform import no_python_error, suitable_python


def provide_managed(runtime: ManagedRuntime, check_mode: bool) -> Json:
    """With "wheels_for" in the result, the controller must carry on."""
    runtime.check_host()
    notices = [cpu_build.NOTICE] if runtime.device == "cpu" else []
    if runtime.installed:
        return {**_whereabouts(runtime), "notices": notices}
    recipe, python = runtime.recipe(), suitable_python()
    runtime.check_room()
    if runtime.device != "cpu" and (warning := build_tools_warning(python[1] if python else None)):
        notices.append(warning)
    action = f"{'Would install' if check_mode else 'Installed'} {recipe} in {runtime.folder}"
    try:
        sources = runtime.own_sources()
        if not check_mode:
            runtime.install(sources)
        outcome: Json = {"msg": f"{action}, from {sources}."}
    except Unreachable as error:
        if python is None:
            raise no_python_error(str(error)) from error
        outcome = {
            "msg": f"{action}, from wheels that the controller fetches for {recipe.platform}. {error}",
            "wheels_for": asdict(recipe.platform),
            "unreachable": str(error),
        }
    return {"changed": True, **_whereabouts(runtime), **outcome, "notices": notices}


def install_from_wheels(runtime: ManagedRuntime, delivery: Delivery) -> Receipt:
    """Say which wheels are missing. Once none is, install them and delete them."""
    store, sizes, sender_uid = Store(runtime.layout), delivery.sizes, delivery.sender
    with runtime.turn():
        # Another instance on this host may have come first.
        if not runtime.installed:
            store.admit(sizes, sender_uid)
            if missing := store.missing(sizes):
                runtime.check_room(store.bytes_to_arrive(sizes, sender_uid))
                installer = rsync_installer(delivery)
                store.open_inbox(sender_uid)
                return Receipt(True, missing, str(store.inbox(sender_uid)), installer)
            _build_from_store(runtime, delivery.checksums)
        for checksum in sizes:
            for folder in (runtime.layout.blobs, store.inbox(sender_uid)):
                (folder / checksum).unlink(missing_ok=True)
    return Receipt(changed=True, python=str(runtime.python))


def _build_from_store(runtime: ManagedRuntime, checksums: Mapping[str, str]) -> None:
    folder = runtime.layout.tools / "wheels"
    shutil.rmtree(folder, ignore_errors=True)
    link_files(folder, {name: str(runtime.layout.blobs / checksum) for name, checksum in checksums.items()}, False)
    runtime.build(Sources(find_links=[folder.as_uri()]))
    shutil.rmtree(folder)


def _whereabouts(runtime: ManagedRuntime) -> Json:
    python = str(runtime.python) if runtime.installed else None
    return {"command": str(runtime.command), "python": python, "version": runtime.version}
