"""Granting GPUs to a container."""

from __future__ import annotations

from collections.abc import Sequence

GPUS_FLAG, CDI = "--gpus", "CDI"
# The toolkit puts nvidia-smi into a container along with the devices.
LIST_GPUS = ["sh", "-c", "if command -v nvidia-smi; then exec nvidia-smi -q -x; fi"]


def ways_to_grant(engine: str) -> list[str]:
    """podman before 5 takes --gpus, and grants nothing."""
    return [GPUS_FLAG, CDI] if engine == "docker" else [CDI]


def grant(way: str | None, uuids: Sequence[str]) -> list[str]:
    if way == GPUS_FLAG and uuids:
        # The value is CSV, in which the list is one field.
        return ["--gpus", f'"device={",".join(uuids)}"']
    return [word for uuid in uuids for word in ("--device", f"nvidia.com/gpu={uuid}")]


def not_listed(uuids: Sequence[str], listing: str) -> list[str]:
    """The listing has no UUIDs of MIG slices."""
    return [uuid for uuid in uuids if listing and uuid.startswith("GPU-") and uuid not in listing]


def toolkit_advice(engine: str) -> str:
    if engine == "docker":
        then = "restart Docker, at a time when its containers may stop"
    else:
        then = "run `nvidia-ctk cdi generate --device-name-strategy=uuid --output=/etc/cdi/nvidia.yaml`"
    return f"Install the NVIDIA Container Toolkit (nvidia-container-toolkit), and {then}."
