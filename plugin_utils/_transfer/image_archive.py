"""An image as a file, for a host that has no registry."""

from pathlib import Path

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import short_digest, waiting_turn
from ...module_utils._host.commands import CommandError
from ...module_utils._host.container_engine import ContainerEngine, installed_engines
from ...module_utils._runtime.provide import ImageRequest
from ...module_utils._store.images import pull
from .._controller import paths


def archive_of(name: str, request: ImageRequest) -> Path:
    """Hosts of one architecture share it. It is kept, since a copy can resume only from the very same file."""
    folder = paths.cache() / "images" / short_digest([name, request.architecture])
    with waiting_turn(folder.with_name(".lock")):
        engines = list(filter(ContainerEngine.answers, installed_engines()))
        engines.sort(key=lambda engine: not engine.find("image", name))
        failure = "It has no Docker or podman that works."
        for engine in engines:
            try:
                return _saved(engine, name, request.architecture, folder)
            except CommandError as error:
                failure = str(error)
    raise DeployError(
        f"Neither the host nor the controller can fetch {name}. Check dflash_vllm_image, or pull or load it on "
        f"either one.\nOn the host: {request.reason}\nOn the controller: {failure}"
    )


def _saved(engine: ContainerEngine, name: str, architecture: str, folder: Path) -> Path:
    own = engine.find("image", name)
    if own and own["Architecture"] == architecture:
        return _save(engine, name, architecture, folder)
    try:
        pull(engine, name, f"--platform=linux/{architecture}")
        # With its containerd image store, Docker shows none but its own.
        if (built_for := (engine.find("image", name) or {}).get("Architecture") or architecture) != architecture:
            raise CommandError(f"The image is built for {built_for}, and the host needs {architecture}.")
        return _save(engine, name, architecture, folder)
    finally:
        # The pull has taken the tag from the operator's image of another architecture.
        if own and "@" not in name:
            engine.run("tag", own["Id"], name)


def _save(engine: ContainerEngine, name: str, architecture: str, folder: Path) -> Path:
    archive = folder / f"{str(engine.image_id(name)).removeprefix('sha256:')}.tar"
    if not archive.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for outdated in folder.iterdir():
            outdated.unlink()
        unfinished = folder / "unfinished"
        platform = [f"--platform=linux/{architecture}"] * ("--platform" in engine.run("save", "--help"))
        engine.run("save", *platform, "--output", str(unfinished), name, timeout=None)
        unfinished.rename(archive)
    return archive
