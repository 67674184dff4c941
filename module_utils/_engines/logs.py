"""Finding the cause in an engine's log."""

from __future__ import annotations

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(r"^(\(\S+ pid=\d+\) )?([A-Z]{4,8} [\d :-]*\[[^\]]+\] )?")
_TRACEBACK = re.compile(r"Traceback \(most recent| +File \"| {4}")
_CAUSE = re.compile(r"[\w.]*(Error|Exception)(: |$)|\s*Value error, |.*(error: |CUDA error|out of memory)")
_MOST_CAUSES = 6
_LAST_LINES = 8
_WIDEST = 400


def relevant_lines(log: str) -> list[str]:
    """Return the errors, then the last lines: vLLM's root cause stands far above its last traceback."""
    stripped = (_PREFIX.sub("", line).rstrip()[:_WIDEST] for line in _COLOUR.sub("", log).splitlines())
    lines = [line for line in stripped if line and not _TRACEBACK.match(line)]
    last = lines[-_LAST_LINES:]
    causes = dict.fromkeys(line for line in lines if _CAUSE.match(line) and line not in last)
    return [*list(causes)[:_MOST_CAUSES], *(["..."] if len(lines) > len(last) else []), *last]


# What vLLM logs as each stage of its start begins. 0.35 has only the second of its two model runners, which
# says nothing of the drafter, but names the layers that it reads just before loading it.
STAGES = {
    "Loading the target": "Starting to load model|Loading model from scratch",
    "Loading the drafter": "Loading drafter model|Using Eagle3 auxiliary layers",
    "Compiling, and sizing the KV cache": "Model loading took",
    "Warming up": "Warming up model|Compile and warming up",
    "Capturing CUDA graphs": "Capturing .*CUDA graphs|Capturing model",
    "Starting its HTTP server": "Starting vLLM",
}


def stage_of_start(log: str) -> str | None:
    """Go by the last sign, since vLLM captures graphs both before and after it warms up."""
    signs = [(match.start(), stage) for stage, sign in STAGES.items() for match in re.finditer(sign, log)]
    return max(signs)[1] if signs else None
