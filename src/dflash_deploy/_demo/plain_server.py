"""The server that the demo replaces: a vLLM with no drafter, started as an operator would by hand."""

import os
import socket
import subprocess
from pathlib import Path

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint
from ansible_collections.dflash.deploy.plugins.module_utils._engines.logs import relevant_lines

from .cleanup import MARK

_LOOPBACK = "127.0.0.1"
_SERVED_NAME = "smollm2"
_START_TIMEOUT = 900
_FLAGS = (
    "--dtype=float32",
    "--enforce-eager",
    "--max-model-len=512",
    "--max-num-seqs=4",
    f"--kv-cache-memory-bytes={256 << 20}",
)
# The deploy records this server's whole environment, so the user's tokens and vLLM settings stay out of it.
_INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "PATH", "TMPDIR", "XDG_CACHE_HOME", MARK)
_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    # Without this the engine overwrites its environment, mark included, when it renames itself.
    "SPT_NOENV": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": _LOOPBACK,
    "VLLM_NO_USAGE_STATS": "1",
}


def start_plain_server(vllm: Path, target: Path, log: Path) -> Endpoint:
    """Return the server's address once it is healthy."""
    with socket.socket() as free:
        free.bind((_LOOPBACK, 0))
        endpoint = Endpoint(_LOOPBACK, free.getsockname()[1], _SERVED_NAME)
    address = (f"--host={endpoint.listen}", f"--port={endpoint.port}", f"--served-model-name={endpoint.model}")
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with log.open("ab") as output:
        server = subprocess.Popen(
            [vllm, "serve", target, *address, *_FLAGS],
            cwd=log.parent,
            env={**inherited, **_ENVIRONMENT},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    in_time = wait_until(lambda: server.poll() is not None or endpoint.healthy(), _START_TIMEOUT, interval=0.5)
    if in_time and server.returncode is None:
        return endpoint
    fate = f"exited with status {server.returncode}" if in_time else f"was not healthy after {_START_TIMEOUT} s"
    lines = "".join(f"\n  {line}" for line in relevant_lines(log.read_text(errors="replace")))
    raise DeployError(f"The plain vLLM {fate}. From {log}:{lines}")
