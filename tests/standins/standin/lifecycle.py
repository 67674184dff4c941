"""An engine's life: start a worker, serve until it dies or a signal comes, and clean up."""

import signal
import sys
import threading
import time

from . import faults, holds, web, worker


def run(engine):
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, signal.SIG_IGN if faults.active("ignore-sigterm") else _leave)
    if faults.active("exit-at-start"):
        faults.crash(faults.ROOT_CAUSE)
    engine.load()
    engine.worker = worker.start(engine.worker_title, engine.gpu_count)
    try:
        holds.wait_at(f"{engine.owner}-load")
        if engine.ranks:
            engine.ranks.join()
        if engine.ranks and engine.ranks.number:
            threading.Thread(target=engine.ranks.follow, daemon=True).start()
        elif not faults.active("hang-at-start"):
            server = web.listen(engine)
            print(engine.ready_line)
            threading.Thread(target=server.serve_forever, daemon=True).start()
        engine.worker.wait()
        # The request that killed the worker is told so.
        _await_replies(engine, 2)
    finally:
        while engine.drains and engine.open_requests and engine.worker.poll() is None:
            time.sleep(0.05)
        holds.wait_at(f"{engine.owner}-exit")
        if not faults.active("leave-child"):
            engine.worker.kill()
            engine.worker.wait()
        print("INFO:     Shutting down")


def _await_replies(engine, seconds):
    deadline = time.monotonic() + seconds
    while engine.open_requests and time.monotonic() < deadline:
        time.sleep(0.01)


def _leave(_signal, _frame):
    # As in the real engines, a second signal does not cut the draining short.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)
