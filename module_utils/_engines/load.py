"""How many requests a server has open."""

import contextlib

from .client import Endpoint, RequestError

_GAUGES = ("vllm:num_requests_running", "vllm:num_requests_waiting", "sglang:num_running_reqs", "sglang:num_queue_reqs")


def open_requests(endpoint: Endpoint, engine: str) -> int:
    """SGLang has gauges only with --enable-metrics, and /v1/loads only in recent releases."""
    if engine == "sglang":
        with contextlib.suppress(RequestError, LookupError, TypeError):
            loads = endpoint.document("/v1/loads")["loads"]
            return int(sum(load["num_running_reqs"] + load["num_waiting_reqs"] for load in loads))
    metrics = endpoint.metrics()
    return round(sum(metrics.get(name, 0) for name in _GAUGES))
