"""Points at which a test can stop the clock. See tests/support/holds.py for the other side."""

import contextlib
import subprocess
import time

from .cards import FOLDER


def wait_at(point):
    """Wait here, once, if a test has asked for that and the shell condition in its request is true."""
    asked, held = FOLDER / "holds" / point, FOLDER / "holds" / f"{point}.held"
    with contextlib.suppress(FileNotFoundError):
        if subprocess.run(["/bin/sh", "-c", asked.read_text()], capture_output=True).returncode == 0:
            asked.rename(held)
            while held.exists():
                time.sleep(0.05)
