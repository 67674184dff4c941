"""The part of the OpenAI protocol that both engines share. One word is one token."""

import itertools
import threading
import time

from . import faults, holds

DEFAULT_CONTEXT = 8192
DEFAULT_MAX_TOKENS = 16
NOT_FOUND = 404, {"detail": "Not Found"}
WORDS = ("This", "answer", "comes", "from", "a", "stand-in.")


class Engine:
    owner = worker_title = ready_line = worker = None
    shortens_answers = False  # Or else it refuses a request whose answer may not fit.
    drains = True  # Or else SIGTERM aborts open requests.

    def __init__(self, *, host, port, names, root, keys, context, gpu_count):
        self.host, self.port, self.keys = host, port, keys
        self.names, self.root = names, root
        self.context, self.gpu_count = context or DEFAULT_CONTEXT, gpu_count
        self.generated_tokens = self.open_requests = 0
        self.lock = threading.Lock()

    def load(self):
        """Check the files and log what the real engine logs while it loads them."""
        raise NotImplementedError

    def guards(self, path):
        """Say whether the path needs the API key."""
        raise NotImplementedError

    def extras(self, prompt, tokens):
        """Return this engine's own fields of a reply."""
        return {}

    def admits(self, path, authorization):
        return not (self.keys and self.guards(path)) or authorization in [f"Bearer {k}" for k in self.keys]

    def get(self, path):
        if path == "/health":
            return 200, ""
        if path == "/v1/models":
            card = {
                "object": "model",
                "owned_by": self.owner,
                "root": self.root,
                "max_model_len": self.context,
            }
            return 200, {"object": "list", "data": [{"id": name, **card} for name in self.names]}
        return NOT_FOUND

    def post(self, path, request):
        if path not in ("/v1/chat/completions", "/v1/completions"):
            return NOT_FOUND
        if faults.active("die-on-first-request"):
            self.worker.kill()
            return refusal(500, "The engine has died.")
        chat = path == "/v1/chat/completions"
        self._stay_open("chat" if chat else "completion")
        prompt = " ".join(turn["content"] for turn in request["messages"]) if chat else request["prompt"]
        read, tokens = len(prompt.split()), request.get("max_tokens") or DEFAULT_MAX_TOKENS
        room = self.context - read
        if room < (1 if self.shortens_answers else tokens):
            return refusal(400, f"This model's maximum context length is {self.context} tokens.")
        tokens = min(tokens, room)
        with self.lock:
            self.generated_tokens += tokens
            extras = self.extras(prompt, tokens)
        text = " ".join(itertools.islice(itertools.cycle(WORDS), tokens))
        answer = {"message": {"role": "assistant", "content": text}} if chat else {"text": text}
        return 200, {
            "object": "chat.completion" if chat else "text_completion",
            "created": int(time.time()),
            "model": request.get("model") or self.names[0],
            "choices": [{"index": 0, **answer, "finish_reason": "length"}],
            "usage": {"prompt_tokens": read, "completion_tokens": tokens, "total_tokens": read + tokens},
            **extras,
        }

    def _stay_open(self, kind):
        with self.lock:
            self.open_requests += 1
        holds.wait_at(f"{self.owner}-{kind}")
        # Counted for a moment more, so that the reply is out before the count falls.
        threading.Timer(0.05, self._close).start()

    def _close(self):
        with self.lock:
            self.open_requests -= 1


def refusal(status, message):
    return status, {"error": {"message": message, "code": status}}


def prometheus(figures, **labels):
    selector = ",".join(f'{name}="{value}"' for name, value in labels.items())
    lines = []
    for name, value in figures.items():
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# TYPE {name} {kind}\n", f"{name}{{{selector}}} {value:.1f}\n"]
    return "".join(lines)
