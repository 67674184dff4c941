"""The child process that holds an engine's GPU memory. It does not notice its parent's death."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from . import cards, faults


def start(title, gpu_count):
    """Start a worker whose whole command line is its title, and wait until it has its memory."""
    program = f"from standin.worker import work; work({title!r}, {gpu_count})"
    # Under another name Python cannot find its own library.
    paths = {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": str(Path(__file__).parents[1])}
    worker = subprocess.Popen(
        [title],
        executable=sys.executable,
        env={**os.environ, **paths},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=faults.active("leave-child"),
    )
    with worker.stdin, worker.stdout:
        worker.stdin.write(program.encode())
        worker.stdin.close()
        if not worker.stdout.readline():
            sys.exit("RuntimeError: the worker did not start")
    return worker


def work(title, gpu_count):
    Path("/proc/self/comm").write_text(title[:15])
    if faults.active("ignore-sigterm") or faults.active("leave-child"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if not faults.active("no-vram"):
        cards.claim(title, gpu_count)
    print("ready", flush=True)
    while True:
        signal.pause()
