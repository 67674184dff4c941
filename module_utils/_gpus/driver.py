"""Checking the NVIDIA driver against the CUDA version that vLLM's PyTorch was built for."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from .._core.findings import Findings
from .nvidia import Gpu

# For a plan, which installs nothing. A test holds this to the wheel itself.
CUDA_OF_VLLM = {"0.35.0": "13.0"}
# PyTorch's record of its build. It is read, since importing PyTorch takes seconds.
TORCH_RECORD = "torch/version.py"
# Even an idle CUDA context takes memory that a running server may need.
NO_GPUS = {"CUDA_VISIBLE_DEVICES": ""}
_FIRST_DRIVER_FOR = {11: 450, 12: 525, 13: 580}
_COMPATIBILITY = "VLLM_ENABLE_CUDA_COMPATIBILITY"
_LOADER_SETTINGS = "/etc/ld.so.conf.d/*.conf"


def check_driver(
    torch_record: str | None,
    vllm_version: str | None,
    gpus: Sequence[Gpu],
    env: Mapping[str, str],
    findings: Findings,
    in_image: bool = False,
) -> None:
    """`torch_record` is None while vLLM is not installed. `env` is the environment that the server will have."""
    gpu = next((gpu for gpu in gpus if _numbers(gpu.cuda_version)), None)
    if gpu is None:
        return
    built_for = cuda_of_torch(torch_record or "") or CUDA_OF_VLLM.get(vllm_version or "")
    needed, offered = _numbers(built_for), _numbers(gpu.cuda_version)
    if not needed and vllm_version and torch_record is None:
        findings.postponed.append(f"the driver against vLLM {vllm_version}'s CUDA version, once it is installed")
    if not needed or offered >= needed:
        return
    driver = f"driver {gpu.driver_version}" if gpu.driver_version else "the driver"
    mismatch = f"vLLM is built for CUDA {built_for}, and {driver} supports only CUDA {gpu.cuda_version}."
    if offered[0] == needed[0]:
        findings.warnings.append(
            f"{mismatch} Within one major version that usually works. If vLLM fails with an unsupported PTX "
            "toolchain, upgrade the driver."
        )
        return
    if in_image:
        library = "of the image" if _asks_for_compatibility(env) else None
        setting, remedy = "dflash_vllm_image", f"set {_COMPATIBILITY}: 1"
    else:
        library = _newer_libcuda(env, gpu.driver_version, needed[0])
        setting = "dflash_vllm_command"
        remedy = "install NVIDIA's cuda-compat package and put its folder on LD_LIBRARY_PATH"
    if library:
        findings.warnings.append(
            f"{mismatch} It will depend on the forward-compatibility library {library}, which NVIDIA supports "
            "only on data-centre GPUs and some driver branches."
        )
    else:
        first = _FIRST_DRIVER_FOR.get(needed[0])
        findings.problems.append(
            f"{mismatch} Upgrade the driver{f' to {first} or newer' if first else ''}, or set {setting} "
            f"to a vLLM built for CUDA {offered[0]}. On data-centre GPUs you can instead {remedy} in dflash_vllm_env."
        )


def _asks_for_compatibility(env: Mapping[str, str]) -> bool:
    return env.get(_COMPATIBILITY, "").lower() in ("1", "true")


def cuda_of_torch(record: str) -> str | None:
    version = re.search(r"^cuda\b.*= *['\"]([\d.]+)['\"]", record, re.MULTILINE)
    return version[1] if version else None


def _numbers(version: str | None) -> tuple[int, ...]:
    parts = re.match(r"\s*(\d+)\.(\d+)", version or "")
    return (int(parts[1]), int(parts[2])) if parts else ()


def _newer_libcuda(env: Mapping[str, str], driver_version: str | None, cuda_major: int) -> str | None:
    """Find a forward-compatibility libcuda. Its file is named after the driver that it came from."""
    for folder in _library_folders(env):
        link = Path(folder, "libcuda.so.1")
        if not os.path.exists(link):
            continue
        branch = _numbers(link.resolve().name.removeprefix("libcuda.so."))
        if branch:
            suffices = branch > _numbers(driver_version) and branch[0] >= _FIRST_DRIVER_FOR.get(cuda_major, 0)
        else:
            suffices = "compat" in folder
        if suffices:
            return str(link.resolve())
    return None


def _library_folders(env: Mapping[str, str]) -> Iterator[str]:
    yield from env.get("LD_LIBRARY_PATH", "").split(":")
    if _asks_for_compatibility(env):
        yield env.get("VLLM_CUDA_COMPATIBILITY_PATH", "")
        yield os.path.join(env.get("CONDA_PREFIX", ""), "cuda-compat")
        yield from glob.glob("/usr/local/cuda*/compat")
    # NVIDIA's container runtime enables the library here.
    for settings in glob.glob(_LOADER_SETTINGS):
        if os.access(settings, os.R_OK):
            yield from map(os.fsdecode, Path(settings).read_bytes().split())
