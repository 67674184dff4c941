"""FlashInfer's prebuilt kernels, without which vLLM downloads or compiles them in the outage."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from .._gpus.driver import NO_GPUS
from .._host.commands import CommandError, run
from .sources import Sources
from .uv import Uv

# A guess. FlashInfer says only that they take several gigabytes.
_ROOM_GIB = 20
_LONGEST_QUOTE = 300


def download_kernels(vllm: Path, uv: Uv, sources: Sources, uv_cache: Path, *options: str) -> str:
    """Have vLLM install them into its own environment, and return what it says. Raise CommandError if it does not."""
    if shutil.disk_usage(vllm).free < _ROOM_GIB << 30:
        raise CommandError(f"The disk has less than {_ROOM_GIB} GiB free.")
    # FlashInfer names its own index. Of the host's settings it gets only the proxies and certificates.
    env = replace(sources, index=None, extra_indexes=[], find_links=[]).uv_environment()
    path = f"{uv.program.parent}:{env.get('PATH', os.defpath)}"
    env |= {**NO_GPUS, "PATH": path, "UV_CACHE_DIR": str(uv_cache), "UV_COMPILE_BYTECODE": "1"}
    with tempfile.TemporaryDirectory(prefix="dflash-") as home:
        try:
            return run([vllm, "download-kernels", *options], env={**env, "HOME": home}, timeout=None)
        except CommandError as error:
            raise CommandError(" ".join(sources.redact(str(error)).split())[-_LONGEST_QUOTE:]) from None
