"""The fleet as a file for Prometheus's file_sd."""

import ipaddress
import json
from collections.abc import Collection, Mapping
from pathlib import Path

from ...module_utils._core.errors import DeployError
from ...module_utils._core.files import Json, holds, read_at_most, write_atomically
from ...module_utils._core.ranks import group_port
from ...module_utils._engines.client import with_port
from .._controller.host_run import HostRun
from .overview import host_entry
from .text import details

_MOST_BYTES = 100_000_000
# A host, an instance, and "ranks" for the metrics of a model group.
_Key = tuple[str, str, str]


def update_targets(runs: Mapping[str, HostRun], hostvars: Json, fleet: Collection[str], check_mode: bool) -> Json:
    """A host that was not read keeps its entry: dropping a dead one would silence the alert about it."""
    path = Path(next(iter(runs.values())).settings.prometheus_targets).expanduser().absolute()
    groups = {key: group for key, group in _read(path).items() if key[0] in fleet}
    entries, lines = {}, []
    for name, run in runs.items():
        host = host_entry(run)
        key, problem = (name, run.settings.instance, ""), host["problem"]
        if not problem:
            groups.pop(key, None)
            groups.pop(of_ranks := (name, run.settings.instance, "ranks"), None)
            current = next((each for each in host["releases"] if each["role"] == "current"), None)
            # SGLang has no /metrics unless it was asked for them, and would count as down.
            if current and not current["adopted"] and not current.get("stopped") and not run.settings.place:
                try:
                    groups[key] = _group(key, current, hostvars[name])
                    if run.settings.group_hosts:
                        watcher = {**current, "port": group_port(run.settings.instance), "tls": False}
                        groups[of_ranks] = _group(of_ranks, watcher, hostvars[name])
                except DeployError as error:
                    problem = str(error)
        target = groups[key]["targets"][0] if key in groups else None
        entries[name] = {"reachable": host["reachable"], "target": target, "problem": problem}
        reason = f"it follows {run.settings.head}" if run.settings.head else "no release of ours runs there"
        lines.append(f"{name}: {target or 'left out'}{'' if target or problem else f', since {reason}'}")
        lines += details({"problem": [problem]})
    content = f"{json.dumps([groups[key] for key in sorted(groups)], indent=2)}\n".encode()
    changed = not holds(path, content)
    if not check_mode:
        write_atomically(path, content)
    lines.append(f"{path} {'is up to date' if not changed else 'would be written' if check_mode else 'was written'}.")
    return {"changed": changed, "hosts": entries, "text": "\n".join(lines), "path": str(path)}


def _read(path: Path) -> dict[_Key, Json]:
    try:
        return {_key_of(group["labels"]): group for group in json.loads(read_at_most(path, _MOST_BYTES))}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError):
        raise DeployError(
            f"{path} holds something other than our targets, and was left as it is. "
            "Set dflash_prometheus_targets to a file of its own."
        ) from None


def _key_of(labels: Json) -> _Key:
    return labels["host"], labels["dflash_instance"], labels.get("dflash_metrics", "")


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _group(key: _Key, release: Json, variables: Json) -> Json:
    is_local = str(variables.get("ansible_connection")).rpartition(".")[2] == "local"
    reached_at = "127.0.0.1" if is_local else str(variables.get("ansible_host", key[0]))
    address = reached_at if release["listen"] in ("0.0.0.0", "::") else release["listen"]
    if _is_loopback(address) and not _is_loopback(reached_at):
        raise DeployError(
            f"It listens only on {address}, where Prometheus cannot reach it. "
            "Deploy with dflash_listen set to an address that it can, or leave the host out with --limit."
        )
    target = with_port(address, release["port"])
    labels = {"host": key[0], "dflash_instance": key[1], "__scheme__": "https" if release["tls"] else "http"}
    return {"targets": [target], "labels": labels | ({"dflash_metrics": key[2]} if key[2] else {})}
