"""What SGLang offers its clients and vLLM does not, and the signs that someone uses it."""

from __future__ import annotations

import contextlib
import re
from collections import Counter

from .client import Endpoint, RequestError

# The families that are written with a * are counted together.
LOST_ROUTES = (
    *("/generate", "/model_info", "/get_model_info", "/server_info", "/get_server_info", "/ready", "/v1/loads"),
    *("/flush_cache", "/abort_request", "/v1/tokenize", "/v1/detokenize", "/open_session", "/close_session"),
    *("/parse_function_call", "/separate_reasoning", "/load_lora_adapter", "/unload_lora_adapter"),
    *("/update_weights_*", "/api/*", "/vertex_generate"),
)
IGNORED_FIELDS = (
    *("regex", "ebnf", "json_schema", "stop_regex", "no_stop_trim", "lora_path", "session_params"),
    *("custom_logit_processor", "separate_reasoning", "stream_reasoning", "return_hidden_states"),
)
REFUSED_FIELDS = ("min_p", "logit_bias")
# SGLang counts requests with any grammar together, JSON schemas and forced tool calls included.
ANY_GRAMMAR = "sglang:num_so_requests_total"

_READY = "The server is fired up and ready to roll!"
_ACCESS = re.compile(r'(\S+):\d+ - "[A-Z]+ (/[^\s?]*)\S* HTTP/[\d.]+" 2\d\d')
_RESPONSES = re.compile(r'^sglang:http_responses_total\{(?=.*status_code="2).*endpoint="(.*?)".*\} (\S+)', re.MULTILINE)
# With --log-requests, as text or as JSON. A response_format is logged as json_schema, so that tells nothing.
_FIELD = re.compile(
    r"""[ ({]['"]?(regex|ebnf|stop_regex|no_stop_trim|lora_path|session_params|custom_logit_processor"""
    r"""|return_hidden_states|min_p|logit_bias)(?:['"]: |=)(?!(?:None|null|[Ff]alse|0|0\.0|\{\})[,})])"""
)


def uses(endpoint: Endpoint, log: str) -> Counter[str]:
    """Count requests by route and field. Only our own names are returned, since a log holds prompts and keys."""
    log = log.rpartition(_READY)[2]
    counted: Counter[str] = Counter()
    with contextlib.suppress(RequestError, ValueError):
        metrics = endpoint.metrics_text()
        for route, count in _RESPONSES.findall(metrics):
            counted[_family(route)] += int(float(count))
        for count in re.findall(rf"^{ANY_GRAMMAR}\b.* (\S+)$", metrics, re.MULTILINE):
            counted[ANY_GRAMMAR] += int(float(count))
    requests = _ACCESS.findall(log)
    is_recent = "/server_info" in counted or any(route == "/server_info" for _, route in requests)
    # We ask for these ourselves, from the host. So only a request from elsewhere counts, and no metric.
    ours = ("/v1/loads", "/server_info" if is_recent else "/get_server_info")
    here = ("127.0.0.1", "::1", endpoint.listen)
    logged = Counter(_family(route) for client, route in requests if route not in ours or client not in here)
    received = (line for line in log.splitlines() if "Receive: obj=" in line or '"request.received"' in line)
    logged.update(name for line in received for name in set(_FIELD.findall(line)))
    # It warms up with one request of each.
    counted -= Counter(["/generate", "/model_info" if "/model_info" in counted else "/get_model_info"])
    found = logged | Counter({name: count for name, count in counted.items() if name not in ours})
    known = (*LOST_ROUTES, *IGNORED_FIELDS, *REFUSED_FIELDS, ANY_GRAMMAR)
    return Counter({name: found[name] for name in known if found[name]})


def _family(route: str) -> str:
    return next((each for each in LOST_ROUTES if each.endswith("*") and route.startswith(each[:-1])), route)
