"""vLLM's options."""

from __future__ import annotations

import contextlib
import copy
import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from .._core.errors import DeployError
from .._core.files import Json
from .._core.settings import LONGEST_DRAIN
from .client import Endpoint
from .options import option_name
from .translation import Translation

PER_REQUEST_METRICS = "per-request-spec-decode-metrics"
SHUTDOWN_TIMEOUT = "shutdown-timeout"
SCHEDULE = "num_speculative_tokens_per_batch_size"
DRAFTS_COUNTER = "vllm:spec_decode_num_drafts_total"
ACCEPTED_COUNTER = "vllm:spec_decode_num_accepted_tokens_total"
# Ours, for the launcher. VLLM_API_KEY holds only one key.
EVERY_KEY = "DFLASH_EVERY_API_KEY"
SPECULATION = "speculative-config"
_RECENT = (0, 32)
_DEFAULTS = {"host": "0.0.0.0", "port": "8000"}
_SHORT_NAMES = {
    "ac": "attention-config",
    "cc": "compilation-config",
    "dp": "data-parallel-size",
    "dpa": "data-parallel-address",
    "dpl": "data-parallel-size-local",
    "dpr": "data-parallel-start-rank",
    "ep": "enable-expert-parallel",
    "n": "nnodes",
    "pp": "pipeline-parallel-size",
    "q": "quantization",
    "r": "node-rank",
    "sc": "speculative-config",
    "tp": "tensor-parallel-size",
}


def full_name(flag: str) -> str:
    if level := re.fullmatch(r"-?O(\d)", flag):
        return f"optimization-level={level[1]}"
    name, dot, key = option_name(flag).partition(".")
    return _SHORT_NAMES.get(name, name) + dot + key


def normalise(vllm_args: Json) -> Json:
    """Spell the operator's options as we do, so that they replace ours instead of repeating them."""
    options = {full_name(str(flag)): value for flag, value in vllm_args.items()}
    if any(name.partition(".")[0] == SPECULATION for name in options):
        if not isinstance(_parsed(options.get(SPECULATION) or {}), dict):
            raise DeployError(f"{SPECULATION} in dflash_vllm_args must be a dict; it is merged over ours.")
        # Given to vLLM, a dotted key would replace the whole of ours.
        speculation = json_option(options, SPECULATION)
        options = {name: value for name, value in options.items() if not name.startswith(f"{SPECULATION}.")}
        options[SPECULATION] = speculation
    # From the command line a switch arrives as text, which vLLM would take for a stray argument.
    switches = {"true": True, "false": False}
    return {
        name: switches.get(value.lower(), value) if isinstance(value, str) else value for name, value in options.items()
    }


def turns_speculation_off(vllm_args: Json) -> bool:
    """Null removes any option, and -e gives it as text."""
    given = (value for flag, value in vllm_args.items() if full_name(str(flag)) == SPECULATION)
    return any(_parsed(value) in (None, False) for value in given)


def json_option(options: Json, name: str) -> Json:
    """Read an option that is a dict, as JSON text or not, with the keys that are given as `name.key`."""
    whole = _parsed(options.get(name))
    found = copy.deepcopy(whole) if isinstance(whole, dict) else {}
    for flag in (flag for flag in options if flag.startswith(f"{name}.")):
        inner, (*parents, key) = found, flag.split(".")[1:]
        for parent in parents:
            if not isinstance(inner.get(parent), dict):
                inner[parent] = {}
            inner = inner[parent]
        inner[key] = _parsed(options[flag])
    return found


def _parsed(value: Any) -> Any:
    with contextlib.suppress(TypeError, ValueError):
        return json.loads(value)
    return value


def carry_over(given: Iterable[tuple[str, object]]) -> Translation:
    """Keep all of a running vLLM's options but its own speculation."""
    options: Json = dict(_DEFAULTS)
    dropped = {}
    for name, value in ((full_name(flag), value) for flag, value in given):
        if name.startswith(("speculative-", "spec-")):
            dropped[f"--{name}"] = "DFlash replaces it"
        else:
            options[name] = value
    if "model" in options:
        options.setdefault("served-model-name", options["model"])
    return Translation(options, dropped)


def whole_number(options: Json, name: str, default: int = 1) -> int:
    value = options.get(name) or default
    if not str(value).isdigit():
        raise DeployError(f"vLLM's option {name} must be a whole number, not {value!r}. Fix dflash_vllm_args.")
    return int(value)


def world_size(options: Json) -> int:
    return math.prod(whole_number(options, f"{kind}-parallel-size") for kind in ("tensor", "pipeline", "data"))


def rank_of(options: Json) -> tuple[int, int]:
    """Return this host's place among those that the server spans, and their number."""
    replicas, local = whole_number(options, "data-parallel-size"), whole_number(options, "data-parallel-size-local", 0)
    if (hosts := whole_number(options, "nnodes")) > 1 or not local:
        return whole_number(options, "node-rank", 0), hosts
    return whole_number(options, "data-parallel-start-rank", 0) // local, math.ceil(replicas / local)


def head_of(options: Json) -> str | None:
    return options.get("master-addr") or options.get("data-parallel-address")


def gpus_needed(options: Json) -> int:
    """On this host."""
    return math.ceil(world_size(options) / rank_of(options)[1])


def inherited_limit(inherited: Json, options: Json) -> int | None:
    """The requests at once that the old server was given, or fewer if that is all that these options allow."""
    limit = min(whole_number(each, "max-num-seqs", 0) for each in (inherited, options))
    return limit * whole_number(options, "data-parallel-size") or None


def release_of(version: str | None) -> tuple[int, int] | None:
    """A build from a checkout without tags calls itself 0.1.dev, whatever its age."""
    release = re.match(r"(?!0\.1\.dev)(\d+)\.(\d+)", version or "")
    return (int(release[1]), int(release[2])) if release else None


def recent_options(version: str | None) -> Json:
    """Return what we ask of a vLLM that is new enough: each reply's own acceptance, and draining on SIGTERM."""
    if (release_of(version) or (0, 0)) < _RECENT:
        return {}
    return {PER_REQUEST_METRICS: "summary", SHUTDOWN_TIMEOUT: LONGEST_DRAIN}


def why_no_schedule(version: str | None, options: Json) -> str | None:
    if (release_of(version) or _RECENT) < _RECENT:
        return f"vLLM {version} is older than {_RECENT[0]}.{_RECENT[1]}"
    return "vLLM may drop it under data parallelism" if whole_number(options, "data-parallel-size") > 1 else None


def _first(value: object) -> str | None:
    first = value[0] if isinstance(value, list) and value else value
    return str(first) if first else None


def joined_keys(value: object) -> str | None:
    return "\n".join(dict.fromkeys(map(str, filter(None, value if isinstance(value, list) else [value])))) or None


def keyed(env: Mapping[str, str], endpoint: Endpoint) -> dict[str, str]:
    """Return the environment that gives vLLM this endpoint's keys, and no others."""
    rest = {name: value for name, value in env.items() if name not in ("VLLM_API_KEY", EVERY_KEY)}
    keys = endpoint.keys
    return rest | ({"VLLM_API_KEY": keys[0]} if keys else {}) | ({EVERY_KEY: "\n".join(keys)} if keys[1:] else {})


def with_key_from(env: Mapping[str, str], engine: str, options: Json) -> Json:
    key = env.get("VLLM_API_KEY") if engine == "vllm" else None
    return {**options, "api-key": key} if key and "api-key" not in options else dict(options)


def endpoint_of(options: Json) -> Endpoint:
    return Endpoint(
        listen=_first(options.get("host")) or "0.0.0.0",
        port=whole_number(options, "port", 8000),
        model=_first(options.get("served-model-name")) or str(options.get("model")),
        api_key=joined_keys(options.get("api-key")),
        tls=bool(options.get("ssl-certfile")),
    )
