"""What the controller and a host say to each other about a model, and about files on their way."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from .files import Json


@dataclass(frozen=True)
class Wanted:
    kind: str
    source: str | None
    # Set when the operator says that the path is on the host: its spellings, the likeliest first.
    host_paths: list[str] | None = None
    on_controller: bool = False
    sha256: str | None = None


@dataclass(frozen=True)
class Model:
    path: str
    mib: int
    config: Json | None
    # Of a target.
    name: str = ""
    mask_token_id: int | None = None
    # Of a drafter. Its files and their checksums go by the names that vLLM wants.
    files: dict[str, str] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    origin: str = ""
    size: int | None = None
    notes: list[str] = field(default_factory=list)
    # It is a folder that an earlier deploy made for vLLM.
    is_staged: bool = False


@dataclass(frozen=True)
class Located:
    """The model on the host, or else the path or hub id to fetch it from."""

    model: Model | None = None
    fetch: str = ""
    changed: bool = False


@dataclass(frozen=True)
class Delivery:
    """The files that the controller has for a host: checksums by name, and sizes by checksum."""

    checksums: dict[str, str]
    sizes: dict[str, int]
    sender_uid: int | None
    needs_rsync: bool
    # The provisional names among `checksums`, which stand in for those that the controller is still working out.
    provisional: list[str] = field(default_factory=list)
    # By a large file's checksum: the provisional name that it may have been sent under, and its hash's checkpoints.
    former_names: dict[str, str] = field(default_factory=dict)
    checkpoints: dict[str, list[str]] = field(default_factory=dict)

    @property
    def sender(self) -> int:
        """Unless the controller names the sender, it is the module's user or whoever ran sudo."""
        return int(os.environ.get("SUDO_UID", os.geteuid())) if self.sender_uid is None else self.sender_uid


@dataclass(frozen=True)
class Receipt:
    """A host's answer to a delivery: the checksums that it still lacks, and where to send those files."""

    changed: bool = False
    missing: list[str] = field(default_factory=list)
    inbox: str = ""
    # The package manager that must first install rsync.
    rsync_installer: str | None = None
    # Of weights: the model's folder, and the store that peers may read.
    folder: str = ""
    blobs: str = ""
    # With weights the host's own interpreter, and with wheels the one that they were installed for.
    python: str | None = None
    # Of an image: its id.
    image: str = ""
