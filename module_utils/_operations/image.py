"""Providing a vLLM as an image: one that the host has, or can pull, or that the controller sends."""

from __future__ import annotations

import platform

from .._core.errors import DeployError
from .._core.layout import Layout
from .._core.settings import Settings
from .._core.transfer import Delivery, Receipt
from .._host.commands import CommandError
from .._host.container_engine import ContainerEngine, installed_engines
from .._records.instance import Instance
from .._records.release import Release
from .._runtime.provide import ImageRequest, Provided
from .._store.images import Images, check_room, find_image, room_to_pull
from .._store.marks import Marks
from .._store.store import Store
from .survey import survey

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def choose_engine(layout: Layout, name: str, last: Release | None) -> ContainerEngine:
    """The first that has the image, or else the first that works: the old server's, Docker, podman."""
    inherited = [last.container_engine] if last and last.container_engine else []
    if inherited and find_image(layout, inherited[0], name):
        return inherited[0]
    installed = [*inherited, *installed_engines()]
    having = (engine for engine in installed if find_image(layout, engine, name))
    if engine := next(having, None) or next(filter(ContainerEngine.answers, installed), None):
        return engine
    if installed:
        raise DeployError(
            f"dflash_vllm_image needs a container engine, and `{installed[0].name} version` fails for "
            f"{installed[0].owner.name}. Start or mend {installed[0].name}, or set ansible_become: true."
        )
    raise DeployError("dflash_vllm_image needs Docker or podman, and this host has neither. Install one, or unset it.")


def _images(settings: Settings) -> Images:
    instance = Instance.of(settings)
    last = survey(instance, settings).predecessor
    return Images(instance.layout, instance.name, choose_engine(instance.layout, str(settings.vllm_image), last))


def provide_image(settings: Settings, check_mode: bool) -> Provided:
    images, name = _images(settings), str(settings.vllm_image)
    engine = images.engine
    if image_id := find_image(images.layout, engine, name):
        if not check_mode:
            images.keep(image_id)
        return Provided(image_id, None, None)
    check_room(engine, name, room_to_pull(engine, name))
    if check_mode:
        msg = f"Would pull {name} with {engine.name}, or else send it from the controller."
        return Provided(name, None, None, changed=True, msg=msg)
    try:
        return Provided(images.pull(name), None, None, changed=True, msg=f"Pulled {name} with {engine.name}.")
    except CommandError as error:
        request = ImageRequest(_ARCHITECTURES.get(platform.machine(), platform.machine()), str(error))
        msg = f"Sent {name} from the controller, since the host could not pull it. {error}"
        return Provided(name, None, None, changed=True, msg=msg, needs_image=request)


def load_image(settings: Settings, delivery: Delivery, check_mode: bool) -> Receipt:
    """Say whether the archive is missing. Once it is not, load it and delete it."""
    images, name = _images(settings), str(settings.vllm_image)
    layout, sizes, sender = images.layout, delivery.sizes, delivery.sender
    store, (archive,) = Store(layout), (layout.blobs / checksum for checksum in sizes)
    Marks(layout, settings.instance).add([archive])
    store.admit(sizes, sender)
    # An engine unpacks the archive, and then each layer in it.
    check_room(images.engine, name, 2 * sizes[archive.name], (layout.root, store.bytes_to_arrive(sizes, sender)))
    if (receipt := store.ask_for(delivery, f"The archive of {name} needs")).missing:
        return receipt
    image_id = images.load(name, archive)
    archive.unlink(missing_ok=True)
    return Receipt(changed=True, image=image_id)
