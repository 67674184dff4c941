"""Saying an SGLang server's options in vLLM's terms."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable

from .._core.errors import DeployError
from .._core.files import Json
from .sglang_flags import (
    CACHE_DTYPES_THAT_VLLM_LACKS,
    LATER_NAMES,
    QUANTIZATIONS_THAT_VLLM_LACKS,
    REASONS,
    VLLM_NAMES,
    VLLM_VALUES,
)
from .translation import Translation, lora_rank_for

# vLLM's own defaults would move the port, and publish a private server on every interface.
_DEFAULTS = {"host": "127.0.0.1", "port": "30000"}
_LOADER_KEYS = {"enable_multithread_load", "num_threads"}


def translate(given: Iterable[tuple[str, object]]) -> Translation:
    options: Json = dict(_DEFAULTS)
    dropped = {}
    # That mode is how launch scripts say that there is none.
    flags = [pair for pair in given if pair != ("disaggregation-mode", "null")]
    splits_attention = any(flag.startswith("enable-dp-att") for flag, _ in flags)
    for flag, value in flags:
        name = vllm_name(flag)
        if name is None:
            dropped[f"--{flag}"] = next(reason for start, reason in REASONS.items() if re.match(start, flag))
        elif reason := _objection(name, value, splits_attention):
            dropped[f"--{flag}"] = reason
            options.pop(name, None)
        else:
            options[name] = VLLM_VALUES.get(name, {}).get(str(value), value)
    options = {name: value for name, value in options.items() if value is not None}
    if "model" in options:
        options.setdefault("served-model-name", options["model"])
    if "tool-call-parser" in options:
        options["enable-auto-tool-choice"] = True
    if str(options.pop("enable-expert-parallel", 1)) != "1":
        options["enable-expert-parallel"] = True
    _carry_adapters(options)
    _carry_nodes(options)
    return Translation(options, dropped, frozenset(LATER_NAMES.values()))


def vllm_name(flag: str) -> str | None:
    """SGLang takes any unique prefix of a flag, such as --tp."""
    if name := VLLM_NAMES.get(flag) or LATER_NAMES.get(flag):
        return name
    # This was unique until SGLang gained --trust-request-chat-template.
    if flag.startswith("tru") and "trust-remote-code".startswith(flag):
        return "trust-remote-code"
    meanings = {name for known, name in VLLM_NAMES.items() if known.startswith(flag)}
    meanings = meanings or {name for known, name in LATER_NAMES.items() if known.startswith(flag)}
    return meanings.pop() if len(meanings) == 1 else None


def _objection(name: str, value: object, splits_attention: bool) -> str | None:
    if name == "dtype" and value in ("half", "float16"):
        return "in float16 a drafter may have none of its tokens accepted"
    if name == "quantization" and re.fullmatch(QUANTIZATIONS_THAT_VLLM_LACKS, str(value)):
        return f"vLLM has no method named {value}, and goes by the checkpoint's own config"
    if name == "kv-cache-dtype" and re.fullmatch(CACHE_DTYPES_THAT_VLLM_LACKS, str(value)):
        return f"vLLM has no cache type named {value}, and keeps the cache in the model's dtype"
    if name.endswith("-parser") and value == "auto":
        return "vLLM needs the parser's name, which a deploy asks of the running server"
    if name in ("attention-config", "structured-outputs-config") and str(value) not in VLLM_VALUES[name]:
        return f"vLLM has no such choice as {value}"
    if name == "model-loader-extra-config" and not set(re.findall(r'"(\w+)"\s*:', str(value))) <= _LOADER_KEYS:
        return f"of SGLang's keys, vLLM's loader takes only {' and '.join(sorted(_LOADER_KEYS))}"
    if name == "chat-template" and not re.search(r"/(?!.*\.json$)|\.(jinja2?|j2)$", str(value)):
        return "vLLM takes a Jinja file, not a built-in name or a JSON file"
    if name == "data-parallel-size" and splits_attention:
        return "with --enable-dp-attention it subdivides tensor parallelism, where vLLM's would need more GPUs"
    return None


def _carry_adapters(options: Json) -> None:
    if (rank := str(options.get("max-lora-rank"))).isdecimal():
        options["max-lora-rank"] = lora_rank_for(int(rank))
    given = options.pop("lora-modules", None)
    if isinstance(given, (str, list)):
        adapters = [_adapter(text.strip()) for text in ([given] if isinstance(given, str) else given)]
        options.update({"enable-lora": True, "lora-modules": adapters[0] if len(adapters) == 1 else adapters})


def _adapter(text: str) -> str:
    if not text.startswith("{"):
        return text if "=" in text else f"{text}={text}"
    try:
        return "{lora_name}={lora_path}".format(**json.loads(text))
    except (ValueError, KeyError) as error:
        raise DeployError(f"--lora-paths has {text}, which is not JSON with lora_name and lora_path.") from error


def _carry_nodes(options: Json) -> None:
    head = options.pop("master-addr", None)
    if str(options.get("nnodes", 1)) == "1":
        options.pop("nnodes", None)
        options.pop("node-rank", None)
        return
    if head:
        address, _, port = str(head).rpartition(":")
        options.update({"master-addr": address.strip("[]"), "master-port": port})
    if str(options.get("node-rank", 0)) != "0":
        options["headless"] = True
