"""`vllm --version` and `vllm serve`. STANDIN_VERSION says which release to play."""

import argparse
import contextlib
import json
import os
import socket
import sys
from pathlib import Path

from . import cards, faults, holds, lifecycle
from .drafter import Drafter
from .engine import Engine, add_parser_flags, prometheus, refusal
from .ranks import Ranks

VERSION = os.environ.get("STANDIN_VERSION", "0.35.0")
RELEASE = tuple(int(part) for part in VERSION.split(".")[:2])
PER_REQUEST = "--per-request-spec-decode-metrics"


class Vllm(Engine):
    owner = "vllm"
    worker_title = "VLLM::EngineCore"
    ready_line = "INFO:     Application startup complete."
    reasoning_field = "reasoning"
    shortens_answers = True

    def __init__(self, options):
        super().__init__(
            host=options.host,
            port=options.port,
            names=options.served_model_name or [options.model],
            root=options.model,
            keys=options.api_key or [key for key in [os.environ.get("VLLM_API_KEY")] if key],
            context=options.max_model_len,
            gpu_count=options.tensor_parallel_size // options.nnodes,
            options=options,
            limit=options.max_num_seqs * options.data_parallel_size,
        )
        self.drafter = options.speculative_config and Drafter(options.speculative_config)
        self.per_request = options.per_request not in (None, "none")
        self._reports = not faults.active("no-metrics")
        self.drains = options.shutdown_timeout > 0
        self.ranks = _ranks(options)

    def load(self):
        log("vLLM server version %s, serving model %s", VERSION, self.root)
        if not os.path.isdir(self.root):
            faults.crash(f"ValueError: Invalid repository ID or local directory specified: '{self.root}'")
        if RELEASE < (0, 24) and "GPU-" in os.environ.get("CUDA_VISIBLE_DEVICES", ""):
            faults.crash("ValueError: invalid literal for int() with base 10")
        if self.per_request and not self.drafter:
            faults.crash(f"ValueError: {PER_REQUEST} needs --speculative-config")
        _compile()
        if RELEASE > (0, 32):
            log("Loading model from scratch...")
            if self.drafter:
                log("Using Eagle3 auxiliary layers from config: %s", self.drafter.load())
        else:
            log("Starting to load model %s...", self.root)
            if self.drafter:
                log("Loading drafter model...")
                log("Using auxiliary layers from speculative config: %s", self.drafter.load())
        log("Model loading took %s GiB memory and %.6f seconds", 0, 0)
        log("Starting vLLM server on %s", f"http://{self.host}:{self.port}")

    def guards(self, path):
        return path.startswith("/v1")

    def get(self, path):
        if path == "/version":
            return 200, {"version": VERSION}
        if path == "/metrics":
            with self.lock:
                cache = prometheus({"vllm:cache_config_info": 1}, engine=0, num_gpu_blocks=4242)
                return 200, prometheus(self._figures(), engine=0, model_name=self.names[0]) + cache
        return super().get(path)

    def post(self, path, request):
        takes_any = RELEASE >= (0, 26) and os.environ.get("VLLM_SKIP_MODEL_NAME_VALIDATION") == "1"
        if request.get("model") not in (None, *self.names) and not takes_any:
            return refusal(404, f"The model `{request['model']}` does not exist.")
        if request.get("tools") and not self.options.tool_call_parser:
            return refusal(400, f"tool_choice={request.get('tool_choice')} requires --tool-call-parser to be set")
        return super().post(path, request)

    def extras(self, prompt, tokens, useless):
        figures = self.drafter and self.drafter.speculate(prompt, tokens, useless)
        return {"metrics": {"speculative_decoding": figures} if self.per_request and self._reports else None}

    def steps(self, prompt, tokens, crowd):
        return self.drafter.steps(prompt, tokens, crowd) if self.drafter else (tokens, 1)

    def _figures(self):
        running, waiting = self.gauges()
        return {
            "vllm:num_requests_running": running,
            "vllm:num_requests_waiting": waiting,
            "vllm:kv_cache_usage_perc": 0,
            "vllm:generation_tokens_total": self.generated_tokens,
            **(self.drafter.counters() if self.drafter and self._reports else {}),
        }


def _compile():
    """With STANDIN_COMPILES, leave a file in each cache that has none, which tells on what host it was made."""
    for cache in (".cache/vllm/torch_compile_cache", ".triton/cache", ".cache/flashinfer"):
        if os.environ.get("STANDIN_COMPILES") and not (kernel := Path.home() / cache / "key/kernel").exists():
            kernel.parent.mkdir(parents=True)
            kernel.write_text(f"{socket.gethostname()}\n")


def _ranks(options):
    alike = [options.model, options.speculative_config, options.max_model_len, options.max_num_seqs]
    if local := options.data_parallel_size_local:
        place = (options.data_parallel_start_rank // local, options.data_parallel_size // local)
        ranks = Ranks(*place, options.data_parallel_address, 29550, alike)
    else:
        ranks = Ranks(options.node_rank, options.nnodes, options.master_addr, options.master_port, alike)
    assert options.headless == bool(ranks.number), "only a follower is --headless"
    return ranks if ranks.hosts > 1 else None


def log(message, *values):
    """A test looks for each message in vLLM's source."""
    print(f"(APIServer pid={os.getpid()}) INFO {message % values}")


def main():
    if sys.argv[1:] == ["--version"]:
        if faults.active("vram-at-import"):
            cards.claim("python", 1)
        holds.wait_at("vllm-import")
    parser = argparse.ArgumentParser(prog="vllm", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=VERSION)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("model")
    parser.add_argument("--host", default="0.0.0.0")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--served-model-name", nargs="+")
    parser.add_argument("--api-key", nargs="+")
    parser.add_argument("--config")
    parser.add_argument("--max-model-len", type=int)
    parser.add_argument("--tensor-parallel-size", "-tp", type=int, default=1)
    parser.add_argument("--data-parallel-size", "-dp", type=int, default=1)
    parser.add_argument("--data-parallel-size-local", type=int)
    parser.add_argument("--data-parallel-start-rank", type=int, default=0)
    parser.add_argument("--data-parallel-address")
    parser.add_argument("--nnodes", type=int, default=1)
    parser.add_argument("--node-rank", type=int, default=0)
    parser.add_argument("--master-addr", default="127.0.0.1")
    parser.add_argument("--master-port", default=29501)
    parser.add_argument("--headless", action="store_true")
    parser.add_argument("--max-num-seqs", type=int, default=256)
    parser.add_argument("--speculative-config", type=json.loads)
    parser.add_argument(PER_REQUEST, dest="per_request", choices=["none", "summary", "detailed"])
    parser.add_argument("--shutdown-timeout", type=int, default=0)
    add_parser_flags(parser)
    options, _ = parser.parse_known_args()
    if options.config and not options.api_key and not faults.active("ignore-config"):
        with open(options.config) as file, contextlib.suppress(ValueError):
            options.api_key = json.load(file).get("api-key")
    if options.per_request and RELEASE < (0, 32):
        parser.error(f"unrecognized arguments: {PER_REQUEST} {options.per_request}")
    lifecycle.run(Vllm(options))
