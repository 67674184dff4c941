"""Asking SGLang what it runs with. Its --config file may have been edited since it started."""

import contextlib
from pathlib import Path

from .._core.files import Json
from .._engines import sglang, vllm
from .._engines.client import RequestError
from .._engines.sglang_flags import VLLM_NAMES
from .running import RunningServer

# What it reports for any other flag may be a value that it has worked out for itself.
_REPORTED_AS_GIVEN = (
    *("model-path", "served-model-name", "context-length", "tp-size", "dp-size", "pp-size", "dtype"),
    *("quantization", "kv-cache-dtype", "chat-template", "tool-call-parser", "reasoning-parser"),
)
_DEFAULTS = (None, "auto", 1)


def options_of(server: RunningServer) -> Json:
    options = dict(server.translation.options)
    if server.command.engine != "sglang" or "--config" not in server.command.arguments or server.container:
        return options
    info = _server_info(options)
    reported = {flag: info[key] for flag in _REPORTED_AS_GIVEN if (key := flag.replace("-", "_")) in info}
    if "model-path" not in reported:
        return options
    given = [(flag, str(value)) for flag, value in reported.items() if value not in _DEFAULTS]
    live = sglang.translate(given).with_paths_from(Path(server.cwd)).options
    for name in (*(VLLM_NAMES[flag] for flag in reported), "enable-auto-tool-choice"):
        options.pop(name, None)
        options.update({name: live[name]} if name in live else {})
    return options


def _server_info(options: Json) -> Json:
    for path in ("/server_info", "/get_server_info"):
        with contextlib.suppress(RequestError):
            return vllm.endpoint_of(options).document(path)
    return {}
