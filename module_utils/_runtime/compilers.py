"""Trying the compilers as vLLM will call them when it starts on a GPU: as its user, and with its variables."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .._core.findings import Findings
from .._gpus.nvidia import Gpu
from .._host.commands import CommandError, run
from .._host.packages import how_to_install, package_manager
from .._records.release import Release
from .runtime import Runtime
from .wheel_platform import suitable_python

_ABOUT_PYTHON = """
import importlib.util, json, sysconfig
names = [name for name in ("triton", "flashinfer_cubin", "flashinfer_jit_cache") if importlib.util.find_spec(name)]
print(json.dumps([sysconfig.get_path("include", "posix_prefix"), sysconfig.get_python_version(), names]))
"""
_SAMPLER = "VLLM_USE_FLASHINFER_SAMPLER"
# Finding no nvcc there, vLLM does without FlashInfer's and DeepGEMM's kernels. The sampler needs telling if
# flashinfer-cubin is installed.
_WITHOUT_NVCC = {"CUDA_HOME": "/nonexistent", _SAMPLER: "0"}
_WHOLE_TOOLKIT = "Install g++ and a whole CUDA toolkit of 12.9 or newer, and name it as CUDA_HOME in dflash_vllm_env."
_COMPRESS = "--compress-mode=size"
_TIMEOUT = 300
_LONGEST_QUOTE = 400


@dataclass
class Remedies:
    # Variables that keep vLLM away from a compiler that does not work.
    env: dict[str, str] = field(default_factory=dict)
    # What the controller is to install, after which it asks again.
    packages: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Python:
    include: str | None = None
    version: str = ""
    modules: Sequence[str] = ()


def check_compilers(
    release: Release, gpus: Sequence[Gpu], fixed: Collection[str], may_install: bool, findings: Findings
) -> Remedies:
    """`fixed` names the variables in dflash_vllm_env. A runtime that is not there yet is taken to be ours."""
    runtime, remedies = Runtime.of(release.launch), Remedies()
    python, is_sure = _python_of(runtime)
    may_install = may_install and is_sure
    if packages := _missing_for_triton(runtime, python):
        said = f"vLLM compiles C as it starts, and {runtime.account.name} finds no compiler or no headers for it."
        if may_install:
            remedies.packages += packages
        elif is_sure:
            findings.problems.append(f"{said} {how_to_install(packages)}")
        else:
            findings.warnings.append(f"{said} Unless dflash_vllm_command brings its own, install {' '.join(packages)}.")
    elif failure := _try_triton(runtime, python.include if is_sure else None):
        findings.problems.append(
            f"vLLM compiles C as it starts, and as {runtime.account.name} that fails. Mend the compiler, or name "
            f"another as CC in dflash_vllm_env. {failure}"
        )
    home, is_prebuilt = _cuda_home(runtime), "flashinfer_jit_cache" in python.modules
    if has_nvcc := bool(_which(runtime, f"{home}/bin/nvcc")):
        if may_install and "CXX" not in runtime.env and not _which(runtime, "c++"):
            remedies.packages.append("g++" if package_manager() == "apt-get" else "gcc-c++")
        # nvcc calls the host's compilers, so it is tried once those are there.
        failure = None if remedies.packages else _try_flashinfer(runtime, home, gpus)
    else:
        is_wanted = "flashinfer_cubin" in python.modules or runtime.env.get(_SAMPLER, "0") != "0"
        failure = f"There is no {home}/bin/nvcc." if is_wanted else None
    if is_prebuilt:
        remedies.env = _steer_deep_gemm(failure, fixed, findings) if has_nvcc and failure else {}
        return remedies
    if failure:
        remedies.env = _steer(runtime, failure, fixed, findings)
    if failure or not has_nvcc:
        _warn_of_attention(release, gpus, findings)
    return remedies


def _python_of(runtime: Runtime) -> tuple[_Python, bool]:
    """Also say whether it surely runs Triton. A wrapper may bring a Python and a gcc of its own."""
    said = ""
    with contextlib.suppress(CommandError):
        if runtime.is_present:
            said = runtime.run_python(_ABOUT_PYTHON, env={"PYTHONDONTWRITEBYTECODE": "1"}, timeout=_TIMEOUT)
        # One that uv fetches brings its headers.
        elif found := suitable_python():
            said = run([found[1], "-B", "-c", _ABOUT_PYTHON], env=runtime.env, account=runtime.account)
    about = _Python()
    with contextlib.suppress(ValueError, TypeError, IndexError):
        about = _Python(*json.loads(said.splitlines()[-1]))
    return (about, "triton" in about.modules) if runtime.is_present else (_Python(about.include, about.version), True)


def _which(runtime: Runtime, program: str) -> str | None:
    return shutil.which(program, path=runtime.env.get("PATH"))


def _c_compiler(runtime: Runtime) -> str | None:
    return runtime.env.get("CC") or _which(runtime, "gcc") or _which(runtime, "clang")


def _missing_for_triton(runtime: Runtime, python: _Python) -> list[str]:
    manager, packages = package_manager(), []
    if not _c_compiler(runtime):
        # Debian's gcc only recommends the C library's headers.
        packages += ["gcc", "libc6-dev"] if manager == "apt-get" else ["gcc"]
    # No package has the headers of any other Python.
    if (
        python.include
        and python.include.startswith("/usr/include/")
        and not os.path.exists(f"{python.include}/Python.h")
    ):
        version = python.version.replace(".", "") if manager == "zypper" else python.version
        packages.append(f"python{version}-{'dev' if manager == 'apt-get' else 'devel'}")
    return packages


def _try_triton(runtime: Runtime, include: str | None) -> str | None:
    """Triton builds a module for Python."""
    source = f"#include <{'Python.h' if include else 'stdlib.h'}>\nint trial(void) {{ return 0; }}\n"
    command = [str(_c_compiler(runtime)), "trial.c", "-O3", "-shared", "-fPIC", "-o", "trial.so"]
    return _try(runtime, "trial.c", source, [*command, *([f"-I{include}"] if include else [])])


def _cuda_home(runtime: Runtime) -> str:
    nvcc = _which(runtime, "nvcc")
    found = os.path.dirname(os.path.dirname(nvcc)) if nvcc else "/usr/local/cuda"
    return runtime.env.get("CUDA_HOME") or runtime.env.get("CUDA_PATH") or found


def _try_flashinfer(runtime: Runtime, home: str, gpus: Sequence[Gpu]) -> str | None:
    """FlashInfer builds its sampler in vLLM's first pass. A toolkit that has only the compiler lacks curand.h."""
    env, its_source = runtime.env, runtime.package_file("flashinfer/jit/core.py")
    nvcc = shlex.split(env.get("FLASHINFER_NVCC", "")) or [f"{home}/bin/nvcc"]
    nvcc += ["-ccbin", env["CC"]] if "CC" in env else []
    nvcc += [_COMPRESS] if not its_source or _COMPRESS in its_source else []
    nvcc += ["-gencode=arch=compute_100,code=sm_100"] if any(gpu.architecture == "Blackwell" for gpu in gpus) else []
    link = [*shlex.split(env.get("CXX") or "c++"), "trial.o", "-shared", f"-L{home}/lib64", f"-L{home}/lib64/stubs"]
    return _try(
        runtime,
        "trial.cu",
        "#include <curand.h>\n__global__ void trial() {}\n",
        [*nvcc, "-std=c++17", "--compiler-options=-fPIC", "-c", "trial.cu", "-o", "trial.o"],
        [*link, "-lcudart", "-lcuda", *shlex.split(env.get("FLASHINFER_EXTRA_LDFLAGS", "")), "-o", "trial.so"],
    )


def _try(runtime: Runtime, name: str, source: str, *commands: list[str]) -> str | None:
    """Return what went wrong, if anything."""
    # Our own TMPDIR may be closed to that user.
    with tempfile.TemporaryDirectory(prefix="dflash-", dir="/tmp") as folder:
        Path(folder, name).write_text(source)
        for path in (Path(folder, name), folder) if os.geteuid() == 0 else ():
            os.chown(path, runtime.account.uid, runtime.account.gid)
        for command in commands:
            try:
                run(command, env=runtime.env, account=runtime.account, cwd=folder, timeout=_TIMEOUT)
            except CommandError as error:
                return " ".join(str(error).split())[:_LONGEST_QUOTE]
    return None


def _steer(runtime: Runtime, failure: str, fixed: Collection[str], findings: Findings) -> dict[str, str]:
    said = f"FlashInfer could not compile its kernels as {runtime.account.name}"
    theirs = [name for name in _WITHOUT_NVCC if name in fixed]
    if theirs and not (_SAMPLER in theirs and runtime.env.get(_SAMPLER) == "0"):
        findings.problems.append(
            f"{said}, and vLLM would not start. {_WHOLE_TOOLKIT} To do without them, take "
            f"{' and '.join(theirs)} out of that setting. {failure}"
        )
        return {}
    env = {name: value for name, value in _WITHOUT_NVCC.items() if name not in fixed}
    how = f" ({', '.join(f'{name}={value}' for name, value in env.items())})" if env else ""
    findings.warnings.append(
        f"{said}, so vLLM is to do without them{how}, and may be slower. {_WHOLE_TOOLKIT} {failure}"
    )
    return env


def _steer_deep_gemm(failure: str, fixed: Collection[str], findings: Findings) -> dict[str, str]:
    """FlashInfer's kernels come prebuilt, but DeepGEMM compiles its own wherever vLLM finds an nvcc."""
    env = {} if "CUDA_HOME" in fixed else {"CUDA_HOME": _WITHOUT_NVCC["CUDA_HOME"]}
    result = "vLLM is to do without DeepGEMM's kernels" if env else "vLLM may fail to start with an fp8 model"
    findings.warnings.append(f"nvcc does not work, so {result}. {_WHOLE_TOOLKIT} {failure}")
    return env


def _warn_of_attention(release: Release, gpus: Sequence[Gpu], findings: Findings) -> None:
    """vLLM chooses its attention backend without asking whether FlashInfer can compile."""
    kinds, cache = {gpu.architecture for gpu in gpus}, str(release.options.get("kv-cache-dtype"))
    is_chosen = "Blackwell" in kinds or cache == "fp8_e5m2" or (cache.startswith("fp8") and kinds != {"Hopper"})
    if is_chosen and "attention-backend" not in release.options:
        findings.warnings.append(
            "With this GPU and cache type vLLM may choose FlashInfer's attention, which would fail to start without a "
            "working nvcc. Install a CUDA toolkit, run `vllm download-kernels`, or set attention-backend: TRITON_ATTN "
            "in dflash_vllm_args."
        )
