"""One digest of everything on the controller that staging goes by."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from ...module_utils._core.files import Json, short_digest
from ...module_utils._core.settings import Settings
from ...module_utils._models.stamps import stamps_of
from .paths import ROLES


def digest_of_inputs(settings: Settings, secret: Json, on_controller: Callable[[str], Path | None]) -> str | None:
    """Return None where only a later step can tell what a setting means today, as with a hub id or an image's tag."""
    if settings.vllm_image or settings.group_hosts or settings.drafter_repo or settings.drafter_sibling:
        return None
    paths_on_host, stamps = [settings.vllm_command], []
    for kind in ("target", "drafter") if settings.speculation else ("target",):
        if (source := getattr(settings, kind)) and not getattr(settings, f"{kind}_remote_src"):
            if (local := on_controller(source)) is None:
                return None
            stamps.append(stamps_of(kind, local))
        else:
            paths_on_host.append(source)
    if not all(os.path.isabs(path) for path in paths_on_host if path):
        return None
    return short_digest([{**asdict(settings), "run": None}, secret, stamps, _digest_of_code()])


def _digest_of_code() -> str:
    plugins = Path(os.path.abspath(__file__)).parents[2]
    files = sorted([*plugins.glob("*/*.py"), *plugins.glob("*/*/*.py"), *ROLES.glob("*/*/[!.]*.*")])
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
