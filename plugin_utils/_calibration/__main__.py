"""Reads a job from standard input."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from pathlib import Path

from .job import Clock, Job, Refusal, tell


def main() -> None:
    job = Job(**json.load(sys.stdin))
    clock = Clock(job.seconds)
    # A live server comes first: for the processor, and if memory runs out after all.
    os.nice(10)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    clock.report("Loading PyTorch", 0, 1)
    try:
        import torch

        from .calibrate import calibrate
    except ImportError as error:
        return tell(lacking=error.name)
    torch.set_flush_denormal(True)
    try:
        with torch.no_grad():
            tell(result=calibrate(job, clock))
    except Refusal as refusal:
        tell(refusal=str(refusal))


main()
