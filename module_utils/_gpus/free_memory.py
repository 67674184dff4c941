"""The memory that can be taken without starving a server that is running."""

import contextlib
import os
import re
from pathlib import Path

from .._core.errors import DeployError
from .nvidia import Gpu, read_gpus, system_memory

# The rest is left for the server to grow into.
_SHARE = 0.75
_GPU_SHARE = 0.5
_CGROUPS = Path("/sys/fs/cgroup")
# The files that hold a limit and the use, and the statistic for cached files: in cgroups v2, and in v1.
_V2 = ("memory.max", "memory.current", "inactive_file")
_V1 = ("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "total_inactive_file")


def usable_ram() -> int:
    return int(_SHARE * free_ram())


def free_ram() -> int:
    """Return bytes. In a container /proc/meminfo tells of the outer host, so its limit counts too."""
    free = [system_memory()["available_mib"] << 20]
    own = re.search(r"^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    group = Path(own[1] if own else "")
    places = [(_CGROUPS, _V1), *((_CGROUPS / each, _V2) for each in (group, *group.parents))]
    for folder, (limit, used, cached) in places:
        with contextlib.suppress(OSError, ValueError, KeyError):
            statistics = dict(map(str.split, (folder / used).with_name("memory.stat").read_text().splitlines()))
            free.append(int((folder / limit).read_text()) - int((folder / used).read_text()) + int(statistics[cached]))
    return min(free)


def gpu_with_most_free() -> tuple[str, int]:
    """Return its UUID and the bytes that may be taken. A card that gives no figure has none."""
    usable = {"": 0}
    with contextlib.suppress(DeployError):
        for gpu in filter(_is_visible, read_gpus()):
            if gpu.uuid and gpu.total_mib and gpu.used_mib is not None and not gpu.mig:
                usable[gpu.uuid] = int(_GPU_SHARE * (gpu.total_mib - gpu.used_mib - gpu.reserved_mib)) << 20
    return max(usable.items(), key=lambda each: each[1])


def _is_visible(gpu: Gpu) -> bool:
    """CUDA takes an index, or the start of a UUID."""
    names = map(str.strip, os.environ.get("CUDA_VISIBLE_DEVICES", str(gpu.index)).split(","))
    return any(name == str(gpu.index) or (name and (gpu.uuid or "").startswith(name)) for name in names)
