"""The last lines of an instance's logs, fit to be shown."""

import re

from .._core.files import Json
from .._core.secrets import MASK, redact
from .._cutover.excerpt import failed_logs
from .._records.instance import Instance
from .._services.choose import service_for

# Colours, and whatever else a client could have had logged in order to steer a terminal.
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# A log reaches back further than the records do, so it may hold keys that no record names.
_NAMED_SECRET = re.compile(
    r"""(?ix) ( (?:api[-_]key|(?:hf|access|auth|hub)[-_]token|secret|password) ['"]? \s*[=:]\s*
              | --[\w-]*(?:api-key|hf-token|password)\s+ | bearer\s+ )
        (?!None\b|null\b) ( \[[^\]\n]*\] | '[^'\n]*' | "[^"\n]*" | [^\s,)}]+ )"""
)


def recent_logs(instance: Instance, count: int) -> Json:
    """Return the current server's log, and those of the last cutover's failed servers, if it failed."""
    secrets = instance.secrets()
    logs = []

    def add(server: str, failed: bool, text: str) -> None:
        masked = _NAMED_SECRET.sub(rf"\1{MASK}", redact(_CONTROL.sub("", text), secrets))
        logs.append({"server": server, "failed": failed, "lines": masked.splitlines()[-count:]})

    pending = instance.state().pending
    # While a new server starts, its log is the one to watch.
    starting = pending.order.target if pending and pending.new_server and not pending.failure else None
    if release := instance.release(starting) if starting else instance.current():
        service = service_for(instance, release)
        service.read_log_from(0)
        add(str(release), False, service.log())
    endings = instance.history.endings()
    for log in () if starting else failed_logs(instance):
        if endings and log.name in endings[0]["report"].get("msg", ""):
            add(str(log), True, log.read_text(errors="replace"))
    return {"logs": logs}
