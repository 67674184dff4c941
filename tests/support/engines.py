"""Real vLLM and SGLang on the CPU: built once, cached, and how to start each."""

import contextlib
import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from ansible_collections.dflash.deploy.plugins.module_utils._core.files import waiting_turn
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.managed import ManagedRuntime
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer.wheelhouse import install_here

CACHE = Path.home() / ".cache/dflash-deploy"
SGLANG_RECIPE = Path(__file__).resolve().parents[1] / "engines/sglang_cpu"
STANDIN_DRIVER = Path(__file__).resolve().parents[1] / "standins/driver"
SGLANG_RELEASE = "sglang==1.0.1"
SERVED_NAME = "smollm2"
CONTEXT = 512

_ENV = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "GLOO_SOCKET_IFNAME": "lo"}
SGLANG_ENV = {**_ENV, "OMP_NUM_THREADS": "1", "SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": "127.0.0.1"}
VLLM_ON_LOOPBACK = {**_ENV, "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1"}
VLLM_ENV = {
    **VLLM_ON_LOOPBACK,
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
}
# In the form that dflash_vllm_args takes.
VLLM_ARGS = {
    "dtype": "float32",
    "enforce-eager": True,
    "max-model-len": CONTEXT,
    "max-num-seqs": 4,
    "kv-cache-memory-bytes": 256 * 2**20,
}
SGLANG_ARGS = {
    "dtype": "float32",
    "device": "cpu",
    "attention-backend": "torch_native",
    "context-length": CONTEXT,
    "max-total-tokens": 2048,
    "enable-metrics": True,
}


def vllm_runtime():
    """Return the demo's own vLLM, so that it is installed only once."""
    runtime = ManagedRuntime.pinned(Layout.at(str(CACHE / "demo/root")), "cpu")
    install_here(runtime)
    return runtime


def gpu_runtime():
    """Return the makers' own pinned vLLM. The first call takes minutes and about 10 GB."""
    runtime = ManagedRuntime.pinned(Layout.at(str(CACHE / "tests/gpu")), "cuda")
    install_here(runtime)
    return runtime


def vllm_source(kind):
    """Return the package `vllm` of the build that we pin for "cpu" or "cuda". The latter cannot be run."""
    if kind == "cpu":
        return next(Path(vllm_runtime().python).parents[1].glob("lib/*/site-packages/vllm"))
    version = ManagedRuntime.pinned(Layout.at(str(CACHE / "tests/gpu")), kind).version
    folder = CACHE / f"tests/vllm-{version}-alone"
    if not (folder / "vllm").is_dir():
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--python", sys.executable]
        subprocess.run([*install, "--target", folder, f"vllm=={version}"], check=True)
    return folder / "vllm"


def standin_driver(folder):
    """Build the two libraries with which vLLM takes this machine for a GPU host, and return their folder."""
    for name in ("cuda", "nvidia-ml"):
        library = f"lib{name}.so.1"
        options = ["-shared", "-fPIC", f"-Wl,-soname,{library}", "-o", folder / library]
        subprocess.run(["gcc", *options, STANDIN_DRIVER / f"{name}.c"], check=True)
    return folder


def target_model():
    """Return a snapshot folder. Its files link to ../../blobs, so a lab must share `.parents[1]`."""
    return Path(
        snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            allow_patterns=["*.json", "*.safetensors", "*.txt"],
            ignore_patterns=["onnx/*", "runs/*"],
        )
    )


def sglang_python():
    """Return an interpreter that has SGLang. The first call takes minutes and about 7 GB."""
    folder = CACHE / "tests/sglang"
    recipe = (SGLANG_RECIPE / "requirements.txt").read_text() + SGLANG_RELEASE
    receipt = folder / f"installed-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    with waiting_turn(folder.with_suffix(".lock")):
        if not receipt.exists():
            _install_sglang(folder)
            receipt.touch()
        (site_packages,) = folder.glob("lib/python*/site-packages")
        shutil.copy(SGLANG_RECIPE / "sgl_kernel_standin.py", site_packages)
        (site_packages / "sgl_kernel_standin.pth").write_text("import sgl_kernel_standin\n")
    return folder / "bin/python"


def vllm_command(vllm, model, port):
    return [str(vllm), "serve", str(model), *_flags(port, VLLM_ARGS)]


def sglang_command(python, model, port):
    return [str(python), "-m", "sglang.launch_server", "--model-path", str(model), *_flags(port, SGLANG_ARGS)]


def why_no_private_network():
    """Return a reason to skip, or None where `private_network` works."""
    if not shutil.which("ip"):
        return "real engines need ip, from iproute2"
    if os.geteuid() != 0 or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        return "real engines run in a network namespace, which needs root"
    return None


@contextlib.contextmanager
def private_network():
    """Leave this thread, and all that it starts, with nothing but a loopback of their own.

    Both engines open internal ports beside the one that they are given.
    """
    clone_newnet = 0x40000000
    with open("/proc/thread-self/ns/net") as outside:
        _libc("unshare", clone_newnet)
        try:
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            yield
        finally:
            _libc("setns", outside.fileno(), clone_newnet)


def _libc(function, *arguments):
    # The os module has these two only from Python 3.12.
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function} failed")


def _flags(port, options):
    words = ["--host", "127.0.0.1", "--port", str(port), "--served-model-name", SERVED_NAME]
    for name, value in options.items():
        words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return words


def _install_sglang(folder):
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    install = [folder / "bin/pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*install, "--requirement", SGLANG_RECIPE / "requirements.txt"], check=True)
    subprocess.run([*install, "--no-deps", SGLANG_RELEASE], check=True)
