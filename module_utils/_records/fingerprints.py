"""Noting a release's files when it is recorded, so that a later change shows without reading the weights."""

import contextlib
import os
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json, read_record, write_record
from .._core.memo import sha256_of
from .inputs import WEIGHT_ENDINGS, least_of_models, named_inputs, present_inputs, weights_in
from .instance import Instance
from .release import Release


def note_files(instance: Instance, release: Release) -> None:
    noted = {each: files for each, files in _noted(instance).items() if instance.release_file(each).exists()}
    # Of most, such as a certificate, it matters only that they are there.
    files: Json = {str(path): None for path in present_inputs(release) if os.access(path, os.R_OK)}
    for path in [] if release.adopted else _model_files(release):
        earlier = noted.get(release.id, {}).get(str(path))
        # Root may be refused the operator's files, on NFS.
        with contextlib.suppress(OSError):
            # Staging takes a blob of the right size on trust, and must not hide that it is damaged.
            is_damaged = earlier and _is_blob(instance, path) and _differs(instance, path, earlier)
            files[str(path)] = earlier if is_damaged else _fingerprint(path)
    write_record(_file(instance), {"releases": {**noted, release.id: files}})


def needed_files(instance: Instance, recorded: Release, upcoming: Release) -> list[Path]:
    """Return what must be there for a start. `upcoming` differs where the operator has edited their server."""
    # Only the notes can tell which of a container's paths are the host's.
    named = [Path(name) for name in named_inputs(upcoming) if os.path.isabs(name) and not upcoming.container_engine]
    noted = list(map(Path, _noted(instance).get(recorded.id, {})))
    if named_inputs(upcoming) != named_inputs(recorded):
        noted = [path for path in noted if path.parent in named]
    if not upcoming.options.get("trust-remote-code"):
        noted = [path for path in noted if path.suffix != ".py"]
    for folder in {path.parent for path in noted}:
        # New weights may have been put in the place of the old, under other names.
        if (weights := weights_in(folder)) and not set(weights) & set(noted):
            noted = [path for path in noted if path.parent != folder or path.suffix not in WEIGHT_ENDINGS]
    return [*named, *noted, *([] if upcoming.container else least_of_models(upcoming))]


def changed_files(instance: Instance, release: Release) -> list[str]:
    """Say what has become of each file that is not as it was staged."""
    noted, found = _noted(instance).get(release.id, {}), []
    for name in dict.fromkeys([*filter(noted.get, noted), *map(str, _model_files(release))]):
        path = Path(name)
        try:
            path.stat()
            if noted.get(name) and _differs(instance, path, noted[name]):
                mend = f"Delete {path.resolve()}, and deploy" if _is_blob(instance, path) else "Undo that, or deploy"
                found.append(f"{path} has changed since it was staged. {mend} again.")
            elif noted and name not in noted and str(path.parent) == release.drafter:
                found.append(f"{path} has been added, and vLLM would load it. Delete it.")
        except FileNotFoundError:
            found.append(f"{path} is missing, so the server could not start again. Put it back, or deploy again.")
        except PermissionError:
            continue
    return found


def _file(instance: Instance) -> Path:
    return instance.folder / "fingerprints.json"


def _noted(instance: Instance) -> dict[str, Json]:
    """They guard no data, so damaged ones count as none."""
    with contextlib.suppress(DeployError, KeyError):
        return dict((read_record(_file(instance)) or {})["releases"])
    return {}


def _model_files(release: Release) -> list[Path]:
    folders = [Path(each) for each in (release.drafter, release.target) if each and each.startswith("/")]
    return [path for folder in folders for path in (folder / "config.json", *sorted(folder.glob("*.safetensors")))]


def _fingerprint(path: Path) -> object:
    status = path.stat()
    return sha256_of(path) if path.suffix == ".json" else [status.st_size, status.st_mtime_ns]


def _is_blob(instance: Instance, path: Path) -> bool:
    return path.resolve().parent == instance.layout.blobs.resolve()


def _differs(instance: Instance, path: Path, noted: object) -> bool:
    if _fingerprint(path) == noted:
        return False
    # A blob's name is its checksum, so one that was only touched or sent again can be told from a damaged one.
    return not _is_blob(instance, path) or sha256_of(path) != path.resolve().name
