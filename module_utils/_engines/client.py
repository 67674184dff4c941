"""Talking to a server as its clients do, from the host itself and never through a proxy."""

from __future__ import annotations

import http.client
import json
import re
import ssl
from collections import defaultdict
from dataclasses import dataclass, field, replace

from .._core.errors import DeployError
from .._core.files import Json
from .._core.serial import stored_as

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_CHAT = "/v1/chat/completions"
_HEALTH_TIMEOUT = 30
LONGEST_TIMEOUT = 600
_SAMPLE = re.compile(r"^([\w:]+)(?:\{.*\})? (\S+)", re.MULTILINE)


def with_port(address: str, port: object) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


class RequestError(DeployError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Endpoint:
    listen: str
    port: int
    model: str
    api_key: str | None = None
    tls: bool = False
    # Seconds that one answer may take.
    timeout: int = field(default=LONGEST_TIMEOUT, metadata=stored_as("patience"))
    # A Mistral tokenizer refuses arguments for the chat template, and a base model has no template.
    takes_template_arguments: bool = True
    chats: bool = True

    def __str__(self) -> str:
        return with_port(self.listen, self.port)

    def healthy(self) -> bool:
        try:
            self._request("/health", timeout=_HEALTH_TIMEOUT)
        except RequestError:
            return False
        return True

    def check_generates(self) -> Endpoint:
        """Generate a few tokens, and return an endpoint that asks in a way that this server takes."""
        for way in (self, replace(self, takes_template_arguments=False)):
            try:
                way.chat("Say hello.", 4)
            except RequestError as error:
                if error.status not in (400, 404):
                    raise
            else:
                return way
        self.complete("Hello", 4)
        return replace(self, chats=False)

    def answer(self, prompt: str, max_tokens: int, **extra: object) -> Json:
        return (self.chat if self.chats else self.complete)(prompt, max_tokens, **extra)

    def chat(self, prompt: str, max_tokens: int, **extra: object) -> Json:
        return self._generate(_CHAT, self._chat_request(prompt, max_tokens, extra))

    def stream(self, prompt: str, max_tokens: int) -> str:
        request = {"model": self.model, **self._chat_request(prompt, max_tokens, {"stream": True})}
        return self._request(_CHAT, self.timeout, request)

    def complete(self, prompt: str, max_tokens: int, **extra: object) -> Json:
        return self._generate("/v1/completions", {"prompt": prompt, "max_tokens": max_tokens, **extra})

    def document(self, path: str) -> Json:
        text = self._request(path, timeout=_HEALTH_TIMEOUT)
        try:
            return dict(json.loads(text))
        except (ValueError, TypeError):
            raise RequestError(f"{path} did not answer with a JSON object.") from None

    def metrics_text(self) -> str:
        return self._request("/metrics", timeout=_HEALTH_TIMEOUT)

    def metrics(self) -> dict[str, float]:
        """Return each Prometheus metric, summed over its labels."""
        totals: dict[str, float] = defaultdict(float)
        for name, value in _SAMPLE.findall(self.metrics_text()):
            totals[name] += float(value)
        return dict(totals)

    def _chat_request(self, prompt: str, max_tokens: int, extra: Json) -> Json:
        # Drafters are trained mostly on answers, and a good one scores poorly on a model's thinking.
        request = {"chat_template_kwargs": {"enable_thinking": False}, **extra}
        if not self.takes_template_arguments:
            del request["chat_template_kwargs"]
        return {"messages": [{"role": "user", "content": prompt}], "max_tokens": max_tokens, **request}

    def _generate(self, path: str, request: Json) -> Json:
        text = self._request(path, self.timeout, {"model": self.model, "temperature": 0, **request})
        try:
            reply: Json = json.loads(text)
            if reply["choices"] and reply["usage"]["completion_tokens"] > 0:
                return reply
        except (ValueError, LookupError, TypeError):
            pass
        raise RequestError(f"{path} answered without generating a token: {text[:300]}", http.client.OK)

    def _request(self, path: str, timeout: float, body: Json | None = None) -> str:
        headers = {"Content-Type": "application/json"}
        if self.api_key:
            headers["Authorization"] = f"Bearer {self.api_key}"
        connection = self._connect(timeout)
        try:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise RequestError(f"{path} on {self} gave no answer ({error}).") from error
        except ValueError:
            # Its own text would quote the key.
            raise RequestError("The API key has a character that HTTP cannot carry, such as a line break.") from None
        finally:
            connection.close()
        if response.status != http.client.OK:
            raise RequestError(f"{path} answered {response.status}: {text[:300]}", response.status)
        return text

    def _connect(self, timeout: float) -> http.client.HTTPConnection:
        host = _LOOPBACK_FOR.get(self.listen, self.listen)
        if not self.tls:
            return http.client.HTTPConnection(host, self.port, timeout=timeout)
        # The certificate names the public address, and this connection never leaves the host.
        context = ssl.create_default_context()
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        return http.client.HTTPSConnection(host, self.port, timeout=timeout, context=context)
