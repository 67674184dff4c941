"""`python -m sglang.launch_server`. Like the real one, it answers to any model name.

STANDIN_RESOLVES is JSON with what each `auto` parser becomes. Without it, `auto` is reported as it was given.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from standin import lifecycle
from standin.engine import Engine, add_parser_flags, prometheus
from standin.ranks import Ranks

VERSION = "1.0.1"


class Sglang(Engine):
    owner = "sglang"
    worker_title = "sglang::scheduler"
    reasoning_field = "reasoning_content"
    ready_line = "The server is fired up and ready to roll!"

    def __init__(self, options):
        options.served_model_name = options.served_model_name or options.model_path
        super().__init__(
            host=options.host,
            port=options.port,
            names=[options.served_model_name],
            root=options.served_model_name,
            keys=[options.api_key] if options.api_key else [],
            context=options.context_length,
            gpu_count=max(options.tp_size // options.nnodes, 1),
            options=options,
            limit=options.max_running_requests or 256,
        )
        if options.nnodes > 1:
            self.ranks = Ranks(options.node_rank, options.nnodes, *options.dist_init_addr.split(":"), "sglang")

    def load(self):
        print(f"[{time.strftime('%F %T')}] Loading {self.options.model_path} on {self.gpu_count} device(s)")

    def guards(self, path):
        return not path.startswith(("/health", "/metrics"))

    def get(self, path):
        if path in ("/server_info", "/get_server_info"):
            key = self.options.api_key and "<redacted>"
            info = {**vars(self.options), "api_key": key, "status": "ready", "version": VERSION}
            # The real one also works out a limit from its memory.
            if limit := self.options.max_running_requests:
                info["internal_states"] = [{"effective_max_running_requests_per_dp": limit}]
            return 200, info
        running, waiting = self.gauges()
        if path == "/v1/loads":
            return 200, {"loads": [{"dp_rank": 0, "num_running_reqs": running, "num_waiting_reqs": waiting}]}
        if path == "/metrics" and self.options.enable_metrics:
            figures = {
                "sglang:num_running_reqs": running,
                "sglang:num_queue_reqs": waiting,
                "sglang:generation_tokens_total": self.generated_tokens,
            }
            return 200, prometheus(figures, model_name=self.names[0])
        return super().get(path)

    def post(self, path, request):
        return (200, {"text": "A stand-in's answer."}) if path == "/generate" else super().post(path, request)


def _with_config(words):
    if "--config" not in words:
        return words
    lines = Path(words[words.index("--config") + 1]).read_text().splitlines()
    return [f"--{line.replace(': ', '=', 1)}" for line in lines] + words


def main():
    parser = argparse.ArgumentParser(prog="sglang.launch_server", allow_abbrev=False)
    parser.add_argument("--model-path", "--model", required=True)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=30000)
    parser.add_argument("--served-model-name")
    parser.add_argument("--api-key")
    parser.add_argument("--context-length", type=int)
    parser.add_argument("--tp-size", "--tp", "--tensor-parallel-size", type=int, default=1)
    parser.add_argument("--nnodes", type=int, default=1)
    parser.add_argument("--node-rank", type=int, default=0)
    parser.add_argument("--dist-init-addr")
    parser.add_argument("--max-running-requests", type=int)
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--enable-metrics", action="store_true")
    add_parser_flags(parser)
    options, _ = parser.parse_known_args(_with_config(sys.argv[1:]))
    for name, chosen in json.loads(os.environ.get("STANDIN_RESOLVES", "{}")).items():
        if getattr(options, name) == "auto":
            setattr(options, name, chosen)
    if title := os.environ.get("STANDIN_TITLE"):
        # Lab hosts lack this package.
        from setproctitle import setproctitle

        setproctitle(title)
    lifecycle.run(Sglang(options))


if __name__ == "__main__":
    main()
