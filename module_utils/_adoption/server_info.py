"""A host's servers and GPUs, before anything is known of what the operator wants."""

import contextlib
import os

from .._core.errors import DeployError
from .._core.files import Json
from .._core.secrets import redact
from .._engines import vllm
from .._engines.recognise import ENGINE_NAMES
from .._gpus.nvidia import read_gpus
from .running import RunningServer, running_servers


def server_info() -> Json:
    try:
        gpus, no_gpus = [{"name": gpu.name, "total_mib": gpu.total_mib} for gpu in read_gpus()], None
    except DeployError as error:
        gpus, no_gpus = [], str(error).partition(". ")[0] + "."
    servers, needs_root = [], False
    for server in running_servers():
        # It may have exited meanwhile.
        with contextlib.suppress(OSError):
            is_others = server.process.account().uid != os.geteuid() or "/system.slice/" in server.process.cgroup()
            servers.append(_described(server))
            needs_root |= is_others and os.geteuid() != 0
    return {"servers": servers, "gpus": gpus, "no_gpus": no_gpus, "needs_root": needs_root}


def _described(server: RunningServer) -> Json:
    options = {} if server.problem else server.translation.options
    rank, hosts = vllm.rank_of(options)
    spans = {"rank": rank, "hosts": hosts, "head": f"{vllm.head_of(options)}:{options.get('master-port')}"}
    return {
        **(spans if hosts > 1 else {}),
        "engine": ENGINE_NAMES[server.command.engine],
        "port": server.port,
        "user": server.process.account().name,
        "model": None if server.problem else redact(str(server.translation.options.get("model"))),
    }
