"""What a failed server had to say."""

from __future__ import annotations

import contextlib
import time

from .._core.errors import DeployError
from .._core.files import PRIVATE, write_atomically
from .._core.secrets import redact
from .._engines.logs import relevant_lines
from .._services.base import Service


def log_excerpt(service: Service) -> str:
    """Keep the whole log, which restarts would soon bury, and return its telling lines."""
    try:
        log = redact(service.log(), service.release.secrets())
    except (DeployError, OSError) as error:
        return f"\nIts log could not be read: {error}"
    if not log.strip():
        return ""
    where = ""
    with contextlib.suppress(OSError):
        kept = service.instance.log_file(f"failed-{time.strftime('%Y%m%d-%H%M%S')}-{service.release.id}")
        write_atomically(kept, log.encode(), PRIVATE)
        where = f" (all of it is in {kept})"
    return f"\nFrom the log of {service.release}{where}:" + "".join(f"\n  {line}" for line in relevant_lines(log))
