"""Trying, as a client would, the things that clients rely on."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from .._core.files import Json
from .client import Endpoint, RequestError

_WEATHER_TOOL = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}
# Some models think before they call a tool, whatever they are told, and never at quite the same length twice.
_TOOL_CALL_TOKENS = (192, 2048)


def model_names(endpoint: Endpoint) -> list[str]:
    with contextlib.suppress(RequestError, LookupError, TypeError):
        return sorted(str(card["id"]) for card in endpoint.document("/v1/models")["data"])
    return []


def _streams(endpoint: Endpoint) -> bool:
    events = [line for line in endpoint.stream("Count to five.", 8).splitlines() if line.startswith("data:")]
    return any('"choices"' in event for event in events)


def _calls_tools(endpoint: Endpoint) -> bool:
    prompt = "What is the weather in Paris now? Use the get_weather tool."
    for tokens in _TOOL_CALL_TOKENS:
        choice = endpoint.chat(prompt, tokens, tools=[_WEATHER_TOOL], tool_choice="auto")["choices"][0]
        if choice["message"].get("tool_calls"):
            return True
        if choice.get("finish_reason") != "length" or not _has_reasoning(choice["message"]):
            break
    return False


def _separates_reasoning(endpoint: Endpoint) -> bool:
    reply = endpoint.chat("What is 17 times 23?", 32, chat_template_kwargs={"enable_thinking": True, "thinking": True})
    return _has_reasoning(reply["choices"][0]["message"])


def _has_reasoning(message: Json) -> bool:
    return bool((message.get("reasoning_content") or message.get("reasoning") or "").strip())


def _wants_key(endpoint: Endpoint) -> bool:
    try:
        return bool(endpoint.api_key) and not replace(endpoint, api_key=None).chat("Say hello.", 1)
    except RequestError as error:
        return error.status in (401, 403)


# By the names that dflash_may_lose takes.
ABILITIES: dict[str, tuple[str, Callable[[Endpoint], bool]]] = {
    "streaming": ("stream its answers", _streams),
    "tool_calls": ("return tool calls", _calls_tools),
    "reasoning": ("separate its reasoning from its answer", _separates_reasoning),
    "api_key": ("refuse a request without the key", _wants_key),
}


def can(endpoint: Endpoint, ability: str) -> bool:
    """A server that gives no answer at all raises RequestError."""
    try:
        return ABILITIES[ability][1](endpoint)
    except RequestError as error:
        if error.status is None:
            raise
    except (LookupError, TypeError, AttributeError):
        pass
    return False
