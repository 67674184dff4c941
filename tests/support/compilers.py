"""Stand-ins for a CUDA toolkit, and for an environment in which pip has installed vLLM and Triton."""

import sys

from tests.support.gpus import STANDINS

# As nvcc 12.4 does.
OLD_NVCC = (
    """case "$*" in *--compress-mode*) echo "nvcc fatal   : Unknown option '--compress-mode=size'" >&2; exit 1; esac"""
)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def write_toolkit(home, nvcc="exit", linker="exit"):
    """Return the variable that names its linker."""
    script(home / "bin/nvcc", nvcc)
    return {"CXX": str(script(home / "bin/link", linker))}


def write_vllm(folder, python=None, modules=("triton",)):
    """Return a command that looks like pip's script, and runs the stand-in."""
    packages = folder / "lib/python3/site-packages"
    files = {f"{name}.py": "# A stand-in.\n" for name in modules}
    for name, text in {**files, "vllm/entrypoints/cli/main.py": "from standin.vllm import main\n"}.items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).write_text(text)
    python = python or script(folder / "bin/python", f'PYTHONPATH={packages}:{STANDINS} exec {sys.executable} "$@"')
    command = script(folder / "bin/vllm", "")
    command.write_text(f"#!{python}\nfrom vllm.entrypoints.cli.main import main\nmain()\n")
    return command
