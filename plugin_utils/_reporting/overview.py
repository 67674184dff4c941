"""What the playbooks that only read have found, as data and as text."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Mapping

from ...module_utils._core.files import Json

WIDTH = 80
_HEADINGS = ["RELEASE", "ENGINE", "HEALTH", "ACCEPT", "VRAM", "GUARD", "DRIFT"]
_GAP = "  "


def host_entry(result: Mapping[str, object]) -> Json:
    """Take a module's registered result. Only one that failed has a message."""
    message = " ".join(str(result.get("msg")).split()).removeprefix("Task failed: ")
    if result.get("unreachable"):
        return {"reachable": False, "problem": f"It cannot be reached. {message}"}
    if "msg" in result:
        return {"reachable": True, "problem": message}
    read: Json = json.loads(json.dumps(dict(result)))
    lists = {name: read[name] for name in ("logs", "releases", "history", "text") if name in read}
    return {"reachable": True, "problem": None, **lists, **read.get("status", {})}


def render(subject: str, hosts: Mapping[str, Json]) -> str:
    if subject in ("status", "verify"):
        return _table(hosts)
    section = _logs if subject == "logs" else _releases
    return "\n\n".join(
        "\n".join([f"== {name}", *detail("problem", host["problem"])]) if host["problem"] else section(name, host)
        for name, host in hosts.items()
    )


def detail(label: str, text: str) -> list[str]:
    return _folded(text, f"  {label}: ")


def _folded(text: str, indent: str = "") -> list[str]:
    """A path stays whole, to be copied."""
    return textwrap.wrap(
        text, WIDTH, initial_indent=indent, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _releases(name: str, host: Json) -> str:
    lines = ("\n".join(_folded(line)) for line in host["text"].rstrip().splitlines())
    return "\n".join([f"== {name}", *lines])


def _logs(name: str, host: Json) -> str:
    lines = []
    for log in host["logs"]:
        lines.append(f"== {name}: {'the server that failed, from ' if log['failed'] else ''}{log['server']}")
        lines += log["lines"] or ["Its log is empty, or goes to a terminal."]
    return "\n".join(lines) or f"== {name}\nNo release is deployed here, so no log is on record."


def _cells(host: Json) -> list[str]:
    if "healthy" not in host:
        return ["unknown" if host["reachable"] else "UNREACHABLE", *"------"]
    length, mib = host["acceptance_length"], host["vram_mib"]
    return [
        "original" if host["adopted"] else host["release"] or "not deployed",
        host["engine"] or "-",
        {True: "ok", False: "DOWN", None: "-"}[host["healthy"]],
        "-" if length is None else f"{length:.2f}",
        "-" if mib is None else f"{mib / 1024:.1f} GiB",
        host["guard"] or "-",
        "YES" if host["drift"] else "no" if host["release"] and not host["guard"] else "-",
    ]


def _probes(probes: Json) -> str:
    if not probes.get("acceptance_length"):
        return "it generates"
    return "passed, with acceptance length {acceptance_length:.2f} at {tokens_per_second:.1f} tokens/s".format(**probes)


def _details(host: Json) -> list[str]:
    texts = {
        "probes": [] if host.get("probes") is None else [_probes(host["probes"])],
        "problem": host.get("faults", [host["problem"]]),
        "drift": host.get("drift", []),
        "note": host.get("notes", []),
    }
    return [line for label, each in texts.items() for text in each for line in detail(label, text)]


def _table(hosts: Mapping[str, Json]) -> str:
    rows = [("HOST", _HEADINGS, []), *((name, _cells(host), _details(host)) for name, host in hosts.items())]
    widths = [max(map(len, column)) for column in zip(*(cells for _, cells, _ in rows), strict=True)]
    room = WIDTH - sum(widths) - len(_GAP) * len(widths)
    first = max(len(name) for name, _, _ in rows if len(name) <= room)
    lines = []
    for name, cells, details in rows:
        # A name is never cut, since two may differ only at their ends.
        above, beside = ([name], "") if len(name) > first else ([], name)
        lines += [*above, _GAP.join(map(str.ljust, [beside, *cells], [first, *widths])).rstrip(), *details]
    return "\n".join(lines)
