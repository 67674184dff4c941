"""Ways to misbehave, chosen by STANDIN_FAULT: one name, or several with commas between."""

import os
import sys

KNOWN = {
    "accept-nothing": "every draft is rejected",
    "collapse-on-long-prompt": "every draft is rejected after a prompt of over 2048 tokens",
    "collapse-under-load": "every draft is rejected while another request is open",
    "drop-images": "answers without reading the image",
    "ignore-grammar": "follows no JSON schema, and calls no tool because that is required",
    "slow-under-load": "takes half a second more while another request is open",
    "small-cache": "runs three requests at once, and the others wait",
    "die-on-long-prompt": "exits on a prompt of over 4096 tokens",
    "die-under-load": "exits when it has four requests at once",
    "ignore-config": "does not read the API keys in --config",
    "ignore-key": "answers without the API key",
    "ignore-parsers": "returns neither tool calls nor reasoning",
    "layers-off-by-one": "reads the target's layers without adding one to their ids",
    "no-metrics": "reports nothing about speculation",
    "no-streaming": "refuses to stream",
    "short-answers": "every answer ends after 5 tokens",
    "slow": "takes 0.1 s over each answer",
    "take-every-gpu": "ignores CUDA_VISIBLE_DEVICES",
    "die-on-first-request": "healthy until asked to generate, then exits with status 0",
    "exit-at-start": "exits with status 1, and the root cause is far from the end of the log",
    "hang-at-start": "takes its memory and never listens",
    "ignore-sigterm": "only SIGKILL ends the server or its worker",
    "leave-child": "the worker is detached, ignores SIGTERM and outlives the server",
    "vram-at-import": "takes GPU memory even to print its version",
    "no-vram": "serves without taking GPU memory",
}
ROOT_CAUSE = "AssertionError: Tried to load weights of size [576, 2304] to a parameter of size [576, 1728]"


def active(fault):
    chosen = set(os.environ.get("STANDIN_FAULT", "").split(",")) - {""}
    if chosen - set(KNOWN):
        sys.exit(f"STANDIN_FAULT takes only: {', '.join(KNOWN)}")
    return fault in chosen


def delay():
    """Seconds for each answer. Requests have to overlap for a fault under load to show."""
    if any(map(active, ("slow", "die-under-load", "collapse-under-load"))):
        return 0.1
    return 0.05 if active("slow-under-load") else 0


def crash(cause):
    """Fail as an engine does: the worker tells the cause, then the server buries it under its own trace."""
    worker = f"(EngineCore pid={os.getpid()}) ERROR [core.py:1] "
    lines = [worker + line for line in _traceback(cause)]
    lines += _traceback("RuntimeError: Engine core initialization failed. See root cause above.")
    sys.exit("\n".join(lines))


def _traceback(last_line):
    yield "Traceback (most recent call last):"
    for depth in range(1, 31):
        yield f'  File "engine/start.py", line {depth}, in step_{depth}'
        yield f"    return step_{depth + 1}()"
    yield last_line
