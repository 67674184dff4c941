"""Telling from the hosts' surveys which of them serve one model together."""

import re

from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json


def in_model_groups(found: dict[str, Json]) -> dict[str, Json]:
    """Return the surveys with each group's hosts together and by rank, and `group` in each of theirs."""
    by_head: dict[str, list[tuple[int, str]]] = {}
    for host, survey in found.items():
        spanning = [each for each in survey.get("servers", ()) if "rank" in each]
        if group := survey.get("group"):
            by_head.setdefault(f"group {group['name']}", []).append((group["rank"], host))
        elif len(spanning) == 1:
            by_head.setdefault(f"head {spanning[0]['head']}", []).append((spanning[0]["rank"], host))
        else:
            by_head[f"host {host}"] = [(-1, host)]
    ordered = {}
    for members in map(sorted, by_head.values()):
        name = re.sub(r"[^\w.-]", "-", members[0][1]).strip(".-")[:64]
        for rank, host in members:
            ordered[host] = found[host] if rank < 0 else {"group": {"name": name, "rank": rank}, **found[host]}
            spanned = max((each.get("hosts", 0) for each in found[host].get("servers", ())), default=0)
            if rank >= 0 and spanned > len(members):
                ordered[host]["ranks_missing"] = spanned - len(members)
    return ordered
