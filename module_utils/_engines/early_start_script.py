"""`python early_start.py VLLM serve ...` runs the `vllm` command twice in one process, and waits in between.

The first run only prints the version, for which vLLM imports nearly all that a server needs. The second is the server.
This file runs in vLLM's own Python, so it can import nothing of ours.
"""

import contextlib
import fcntl
import os
import runpy
import select
import socket
import stat
import sys
from pathlib import Path

FILE = "early_start.py"
# Its process has this name while it waits.
HELD = "dflash-held"
_NAME, _OOM_SCORE = Path("/proc/self/comm"), Path("/proc/self/oom_score_adj")


def _run(command: str, *arguments: str) -> None:
    sys.argv = [command, *arguments]
    runpy.run_path(command, run_name="__main__")


def _import_and_wait(command: str, cutover: socket.socket) -> None:
    usual_score = _OOM_SCORE.read_text()
    _NAME.write_text(HELD)
    # Should memory run out, the kernel is to kill this and not the server.
    _OOM_SCORE.write_text("1000")
    # If the cutover ends during the imports, its socket closes and SIGIO ends us.
    fcntl.fcntl(cutover, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(cutover, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([cutover], [], [], 0)[0]:
        sys.exit()
    try:
        _run(command, "--version")
    except SystemExit as end:
        if end.code:
            raise
    fcntl.fcntl(cutover, fcntl.F_SETFL, 0)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    is_released, outputs = False, list[int]()
    with contextlib.suppress(ConnectionError):
        cutover.sendall(b"r")
        word, outputs, _, _ = socket.recv_fds(cutover, 1, 2)
        is_released = bool(word)
    if not is_released:
        # A thread that an import has started would hold up an orderly exit.
        os._exit(0)
    for number, output in enumerate(outputs, 1):
        os.dup2(output, number)
        os.close(output)
    _OOM_SCORE.write_text(usual_score)


def main() -> None:
    command, *arguments = sys.argv[1:]
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = os.path.dirname(os.path.realpath(command))
    # Whoever runs this by hand has nothing to wait for.
    if stat.S_ISSOCK(os.fstat(0).st_mode):
        with socket.socket(fileno=os.dup(0)) as cutover, open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
            _import_and_wait(command, cutover)
    _NAME.write_text(os.path.basename(command))
    _run(command, *arguments)


if __name__ == "__main__":
    main()
