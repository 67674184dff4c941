from collections.abc import Iterable, Mapping

from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import with_port
from ansible_collections.dflash.deploy.plugins.module_utils._host import systemd

_SGLANG_PORT = 30000


def worker_urls(hostvars: Mapping[str, Json], hosts: Iterable[str]) -> list[str]:
    def url(host: str) -> str:
        address = str(hostvars[host].get("ansible_host", host))
        port = hostvars[host].get("dflash_port") or _SGLANG_PORT
        return f"http://{with_port(address, port)}"

    return list(map(url, hosts))


def systemd_command(words: Iterable[object]) -> str:
    return " ".join(systemd.quote(str(word)) for word in words)


class FilterModule:
    def filters(self) -> dict[str, object]:
        return {"worker_urls": worker_urls, "systemd_command": systemd_command}
