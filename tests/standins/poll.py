"""A client that never rests: `poll.py URL` prints the time and the engine that answered, or -, for each request."""

import json
import sys
import time
import urllib.request

opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# On the CPU, vLLM 0.32 accepts no draft for a greedy request while one that samples is in the batch.
body = json.dumps({"prompt": "Are you there?", "max_tokens": 2, "temperature": 0}).encode()
request = urllib.request.Request(f"{sys.argv[1]}/v1/completions", body, {"Content-Type": "application/json"})

while True:
    try:
        with opener.open(request, timeout=5) as reply:
            engine = "vllm" if "metrics" in json.load(reply) else "sglang"
    except Exception:
        engine = "-"
    print(time.time(), engine, flush=True)
    time.sleep(0.1)
