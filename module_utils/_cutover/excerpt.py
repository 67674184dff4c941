"""What a failed server had to say."""

import contextlib
import time
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import PRIVATE, write_atomically
from .._core.secrets import redact_log
from .._engines.logs import relevant_lines
from .._records.instance import Instance
from .._services.base import Service

# A guard that keeps failing to restore one server must not push out the log of the failure that began it.
_KEPT_OF_A_RELEASE = 3
_KEPT = 20


def failed_logs(instance: Instance, release_id: str = "*") -> list[Path]:
    """Return them oldest first."""
    return sorted(instance.folder.glob(f"logs/failed-*-{release_id}.log"), key=lambda log: log.stat().st_mtime_ns)


def log_excerpt(service: Service) -> str:
    """A follower that has failed comes first, since the head would tell only of a lost peer."""
    return "".join(fault.excerpt for fault in service.failed_followers(with_logs=True)) + _own_excerpt(service)


def _own_excerpt(service: Service) -> str:
    """Keep the whole log, which restarts would soon bury, and return its telling lines."""
    try:
        log = redact_log(service.log(), [*service.release.secrets(), *service.upcoming().secrets()])
    except (DeployError, OSError) as error:
        return f"\nIts log could not be read: {error}"
    if not log.strip():
        return ""
    where = ""
    with contextlib.suppress(OSError):
        kept = service.instance.log_file(f"failed-{time.strftime('%Y%m%d-%H%M%S')}-{service.release.id}")
        write_atomically(kept, log.encode(), PRIVATE)
        where = f" (all of it is in {kept})"
        for release_id, count in ((service.release.id, _KEPT_OF_A_RELEASE), ("*", _KEPT)):
            for old in failed_logs(service.instance, release_id)[:-count]:
                old.unlink()
    return f"\nFrom the log of {service.release}{where}:" + "".join(f"\n  {line}" for line in relevant_lines(log))
