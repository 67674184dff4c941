"""The part of the OpenAI protocol that both engines share. One word is one token.

Answers come at once, except to the prompt "Take your time." One with `ignore_eos` stands for a long answer: it lasts
until the gauges have been read twice alike, so that no test depends on how busy the machine is. With STANDIN_SEES the
model takes images. With STANDIN_STEP, as "SECONDS,SECONDS", each step of an answer takes the first time, and the
second for each token that it verifies for any open request.
"""

import contextlib
import itertools
import json
import os
import threading
import time

from . import faults, holds

DEFAULT_CONTEXT = 8192
DEFAULT_MAX_TOKENS = 16
IMAGE_TOKENS = 64
NOT_FOUND = 404, {"detail": "Not Found"}
WORDS = ("This", "answer", "comes", "from", "a", "stand-in.")


class Engine:
    owner = worker_title = ready_line = worker = ranks = None
    reasoning_field = None
    shortens_answers = False  # Or else it refuses a request whose answer may not fit.
    drains = True  # Or else SIGTERM aborts open requests.

    def __init__(self, *, host, port, names, root, keys, context, gpu_count, options, limit=256):
        self.options = options
        self.host, self.port, self.keys = host, port, keys
        self.names, self.root = names, root
        self.context, self.gpu_count = context or DEFAULT_CONTEXT, gpu_count
        self.generated_tokens = self.open_requests = 0
        self.lock = threading.Condition()
        self._limit = 3 if faults.active("small-cache") else limit
        self._places = threading.Semaphore(self._limit)
        self._seen = 0

    def load(self):
        """Check the files and log what the real engine logs while it loads them."""
        raise NotImplementedError

    def guards(self, path):
        """Say whether the path needs the API key."""
        raise NotImplementedError

    def extras(self, prompt, tokens, useless):
        """Return this engine's own fields of a reply."""
        return {}

    def steps(self, prompt, tokens, crowd):
        """Return how many steps an answer takes, and how many tokens each verifies."""
        return tokens, 1

    def gauges(self):
        """Return how many requests run, and how many wait."""
        with self.lock:
            if self._seen == self.open_requests:
                self.lock.notify_all()
            self._seen = self.open_requests
            return min(self._seen, self._limit), max(self._seen - self._limit, 0)

    def admits(self, path, authorization):
        guarded = self.keys and self.guards(path) and not faults.active("ignore-key")
        return not guarded or authorization in [f"Bearer {k}" for k in self.keys]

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
        with self._places:
            return self._generate(path == "/v1/chat/completions", request)

    def _generate(self, chat, request):
        if self.worker.returncode is not None and faults.active("die-under-load"):
            # Never answered: a stream of answers would put off the exit until the load had ended.
            threading.Event().wait()
        parts = [part for turn in request["messages"] for part in _parts(turn)] if chat else _parts(request, "prompt")
        prompt = " ".join(part.get("text", "") for part in parts)
        images = sum(part["type"] == "image_url" for part in parts)
        if images and not os.environ.get("STANDIN_SEES"):
            return refusal(400, f"{self.root} is not a multimodal model")
        read = len(prompt.split()) + (0 if faults.active("drop-images") else IMAGE_TOKENS * images)
        tokens = request.get("max_tokens") or DEFAULT_MAX_TOKENS
        holds.wait_at(f"{self.owner}-{'chat' if chat else 'completion'}")
        if self.ranks:
            self.ranks.step()
        crowd = self.open_requests
        seconds = 1 if prompt == "Take your time." else faults.delay()
        if pace := os.environ.get("STANDIN_STEP"):
            # The others of a batch arrive meanwhile.
            time.sleep(0.02)
            crowd = self.open_requests
            (steps, verified), (each, per_token) = self.steps(prompt, tokens, crowd), map(float, pace.split(","))
            seconds = steps * (each + per_token * verified * crowd)
        time.sleep(0 if request.get("stream") else seconds)
        crowd = max(crowd, self.open_requests)
        if crowd > 1 and faults.active("slow-under-load"):
            time.sleep(0.5)
        if request.get("ignore_eos"):
            with self.lock:
                self.lock.wait(2)
        fatal = {"die-on-first-request": True, "die-on-long-prompt": read > 4096, "die-under-load": crowd >= 4}
        if any(applies and faults.active(fault) for fault, applies in fatal.items()):
            self.worker.kill()
            return refusal(500, "The engine has died.")
        room = self.context - read
        if room < (1 if self.shortens_answers else tokens):
            return refusal(400, f"This model's maximum context length is {self.context} tokens. Input: {prompt[:99]}")
        tokens = min(tokens, room, 5 if faults.active("short-answers") else room)
        with self.lock:
            self.generated_tokens += tokens
            spoilt = crowd > 1 and faults.active("collapse-under-load")
            extras = self.extras(prompt, tokens, spoilt or self._thinks(request))
        text = " ".join(itertools.islice(itertools.cycle(WORDS), tokens))
        usage = {"prompt_tokens": read, "completion_tokens": tokens, "total_tokens": read + tokens}
        if request.get("stream"):
            last = [{"choices": [], "usage": usage, **extras}] * bool(request.get("stream_options"))
            events = _events(text, seconds, last)
            return refusal(400, "No streaming.") if faults.active("no-streaming") else (200, events)
        answer = {"message": self._message(request, text)} if chat else {"text": text}
        return 200, {
            "object": "chat.completion" if chat else "text_completion",
            "created": int(time.time()),
            "model": request.get("model") or self.names[0],
            "choices": [{"index": 0, **answer, "finish_reason": "length"}],
            "usage": usage,
            **extras,
        }

    def _thinks(self, request):
        return self.options.reasoning_parser and request.get("chat_template_kwargs", {}).get("enable_thinking", True)

    def _message(self, request, text):
        message = {"role": "assistant", "content": text}
        constrained = not faults.active("ignore-grammar")
        if constrained and "response_format" in request:
            fields = request["response_format"]["json_schema"]["schema"]["properties"]
            message["content"] = json.dumps({name: field["enum"][0] for name, field in fields.items()})
        if faults.active("ignore-parsers"):
            return message
        is_required = request.get("tool_choice") == "required"
        if request.get("tools") and (constrained if is_required else self.options.tool_call_parser):
            call = {"name": request["tools"][0]["function"]["name"], "arguments": "{}"}
            message["tool_calls"] = [{"id": "1", "type": "function", "function": call}]
        if self._thinks(request):
            message[self.reasoning_field] = "Let me think."
        return message

    @contextlib.contextmanager
    def request_open(self):
        with self.lock:
            self.open_requests += 1
        try:
            yield
        finally:
            with self.lock:
                self.open_requests -= 1


def _parts(turn, key="content"):
    return [{"type": "text", "text": turn[key]}] if isinstance(turn[key], str) else turn[key]


def _events(text, seconds, last):
    words, began = text.split(), time.monotonic()
    for number, word in enumerate(words, 1):
        time.sleep(max(began + seconds * number / len(words) - time.monotonic(), 0))
        yield f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': f'{word} '}}]})}\n\n"
    yield "".join(f"data: {json.dumps(event)}\n\n" for event in last) + "data: [DONE]\n\n"


def add_parser_flags(parser):
    parser.add_argument("--tool-call-parser")
    parser.add_argument("--reasoning-parser")


def refusal(status, message):
    return status, {"error": {"message": message, "code": status}}


def prometheus(figures, **labels):
    selector = ",".join(f'{name}="{value}"' for name, value in labels.items())
    lines = []
    for name, value in figures.items():
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# TYPE {name} {kind}\n", f"{name}{{{selector}}} {value:.1f}\n"]
    return "".join(lines)
