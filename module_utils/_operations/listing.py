"""An instance's releases and history, as data and as text."""

from .._core.files import Json
from .._records.history import in_words
from .._records.instance import Instance
from .._records.release import Release

_ENTRIES_SHOWN = 10


def _entry(release: Release, role: str) -> Json:
    address = {"listen": release.endpoint.listen, "port": release.endpoint.port, "tls": release.endpoint.tls}
    return {"id": release.id, "role": role, "server": str(release), "adopted": release.adopted, **address}


def listing(instance: Instance) -> Json:
    state, entries = instance.state(), instance.history.entries()
    roles = {state.current: "current"} | dict.fromkeys(reversed(state.earlier), "earlier")
    if state.pending:
        roles[state.pending.order.target] = "pending"
    kept = {release.id: release for release in instance.releases()}
    in_order = [kept[each] for each in dict.fromkeys([*roles, *kept]) if each in kept]
    releases = [_entry(release, roles.get(release.id, "not in use")) for release in in_order]
    lines = [f"{release['id']}  {release['role']:10}  {release['server']}" for release in releases] or ["No releases."]
    return {
        "releases": releases,
        "history": entries,
        "text": "\n".join([*lines, "", *map(in_words, entries[-_ENTRIES_SHOWN:])]),
    }
