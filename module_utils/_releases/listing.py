"""An instance's releases and history, as data and as text."""

from __future__ import annotations

from .._core.files import Json
from .history import in_words
from .instance import Instance

_ENTRIES_SHOWN = 10


def listing(instance: Instance) -> Json:
    state, entries = instance.state(), instance.history.entries()
    roles = {state.current: "current"} | dict.fromkeys(reversed(state.earlier), "earlier")
    if state.pending:
        roles[state.pending.order.target] = "pending"
    kept = {release.id: release for release in instance.releases()}
    releases = [
        {"id": each, "role": roles.get(each, "not in use"), "server": str(kept[each])}
        for each in dict.fromkeys([*roles, *kept])
        if each in kept
    ]
    lines = [f"{release['id']}  {release['role']:10}  {release['server']}" for release in releases] or ["No releases."]
    return {
        "releases": releases,
        "history": entries,
        "text": "\n".join([*lines, "", *map(in_words, entries[-_ENTRIES_SHOWN:])]),
    }
