"""SGLang's options and their vLLM equivalents."""

from __future__ import annotations

from collections.abc import Iterable

from .._core.files import Json
from .translation import Translation

# vLLM's own defaults would move the port, and publish a private server on every interface.
_DEFAULTS = {"host": "127.0.0.1", "port": "30000"}

_SAME = (
    *("host", "port", "api-key", "served-model-name", "ssl-keyfile", "ssl-certfile", "ssl-ca-certs"),
    *("model", "revision", "download-dir", "trust-remote-code", "dtype", "quantization", "kv-cache-dtype"),
    *("tensor-parallel-size", "data-parallel-size", "pipeline-parallel-size", "nnodes"),
    *("chat-template", "tool-call-parser", "reasoning-parser"),
)
_VLLM_NAMES = {
    **{name: name for name in _SAME},
    "model-path": "model",
    "tokenizer-path": "tokenizer",
    "tp-size": "tensor-parallel-size",
    "dp-size": "data-parallel-size",
    "pp-size": "pipeline-parallel-size",
    "context-length": "max-model-len",
    "max-running-requests": "max-num-seqs",
    "json-model-override-args": "hf-overrides",
}
_VLLM_VALUES = {
    "kv-cache-dtype": {"bf16": "bfloat16"},
    "tool-call-parser": {
        "qwen": "hermes",
        "qwen25": "hermes",
        "llama3": "llama3_json",
        "deepseekv3": "deepseek_v3",
        "deepseekv31": "deepseek_v31",
        "deepseekv32": "deepseek_v32",
        "deepseekv4": "deepseek_v4",
        "glm": "glm45",
        "gpt-oss": "openai",
        "minimax-m2": "minimax_m2",
    },
    "reasoning-parser": {
        "qwen3-thinking": "qwen3",
        "deepseek-r1": "deepseek_r1",
        "deepseek-v3": "deepseek_v3",
        "gpt-oss": "openai_gptoss",
        "nemotron_3": "nemotron_v3",
    },
}


def _vllm_name(flag: str) -> str | None:
    """SGLang takes any unique prefix of a flag, such as --tp."""
    if flag in _VLLM_NAMES:
        return _VLLM_NAMES[flag]
    meanings = {name for known, name in _VLLM_NAMES.items() if known.startswith(flag)}
    return meanings.pop() if len(meanings) == 1 else None


def _objection(name: str, value: object) -> str | None:
    if name == "dtype" and value in ("half", "float16"):
        return "in float16 a drafter may have none of its tokens accepted"
    if name == "quantization" and value in ("w8a8_int8", "w8a8_fp8", "auto-round"):
        return f"vLLM has no method named {value}"
    if name.endswith("-parser") and value == "auto":
        return "vLLM needs the parser's name"
    if name == "chat-template" and "/" not in str(value) and not str(value).endswith(".jinja"):
        return "vLLM takes a Jinja file, not a built-in name"
    return None


def translate(given: Iterable[tuple[str, object]]) -> Translation:
    options: Json = dict(_DEFAULTS)
    dropped = {}
    for flag, value in given:
        name = _vllm_name(flag)
        if name is None:
            own_speculation = flag.startswith("speculative-")
            dropped[f"--{flag}"] = "DFlash replaces it" if own_speculation else "it has no mapping to vLLM"
        elif reason := _objection(name, value):
            dropped[f"--{flag}"] = reason
        else:
            options[name] = _VLLM_VALUES.get(name, {}).get(str(value), value)
    if "model" in options:
        options.setdefault("served-model-name", options["model"])
    if "tool-call-parser" in options:
        options["enable-auto-tool-choice"] = True
    return Translation(options, dropped)
