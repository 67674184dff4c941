"""Granting GPUs to a container."""

from __future__ import annotations

import glob
from collections.abc import Sequence

GPUS_FLAG, CDI = "--gpus", "CDI"
# The toolkit puts nvidia-smi into a container along with the devices.
LIST_GPUS = ["sh", "-c", "if command -v nvidia-smi; then exec nvidia-smi -q -x; fi"]


def ways_to_grant(engine: str) -> list[str]:
    """podman before 5 takes --gpus and grants nothing. With Docker's, a reload of systemd can take the GPUs away."""
    if engine != "docker":
        return [CDI]
    has_specs = any(glob.glob(f"{folder}/nvidia*") for folder in ("/etc/cdi", "/var/run/cdi"))
    return [CDI, GPUS_FLAG] if has_specs else [GPUS_FLAG, CDI]


def grant(way: str | None, uuids: Sequence[str]) -> list[str]:
    if way == GPUS_FLAG and uuids:
        # The value is CSV, in which the list is one field.
        return ["--gpus", f'"device={",".join(uuids)}"']
    return [word for uuid in uuids for word in ("--device", f"nvidia.com/gpu={uuid}")]


def not_listed(uuids: Sequence[str], listing: str) -> list[str]:
    """The listing has no UUIDs of MIG slices."""
    return [uuid for uuid in uuids if listing and uuid.startswith("GPU-") and uuid not in listing]


def advice(engine: str, failure: str = "") -> str:
    # The toolkit holds the driver to the image's NVIDIA_REQUIRE_CUDA.
    if "unsatisfied condition" in failure:
        return "The driver is too old for the image. Upgrade it, or set dflash_vllm_image to one for an older CUDA."
    if engine == "docker":
        then = "restart Docker, at a time when its containers may stop"
    else:
        then = "run `nvidia-ctk cdi generate --device-name-strategy=uuid --output=/etc/cdi/nvidia.yaml`"
    return f"Install the NVIDIA Container Toolkit (nvidia-container-toolkit), and {then}."
