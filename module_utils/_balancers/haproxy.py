"""HAProxy, through its runtime API."""

import csv
import socket
from urllib.parse import urlsplit

from .._core.errors import DeployError
from .base import TIMEOUT, Backend, Balancer

# The bit of srv_admin_state for `disabled` in the config. It stays set once the server has been enabled.
_ONCE_DISABLED = 0x04


class Haproxy(Balancer):
    def backends(self) -> list[Backend]:
        rows = csv.DictReader(self._ask("show stat -1 4 -1").removeprefix("# ").splitlines())
        # The status of a drained server whose checks fail is a plain DOWN. The first line is a version.
        states = csv.DictReader(self._ask("show servers state").partition("# ")[2].splitlines(), delimiter=" ")
        aside = {(row["be_name"], row["srv_name"]) for row in states if int(row["srv_admin_state"]) & ~_ONCE_DISABLED}
        return [_backend(row, (row["pxname"], row["svname"]) in aside) for row in rows if row.get("svname")]

    def take_out(self, backend_id: str) -> None:
        # Unlike maint, drain leaves sessions open even with `on-marked-down shutdown-sessions`.
        self._order(f"set server {backend_id} state drain")

    def shut_off(self, backend_id: str) -> bool:
        # A drained server still gets the clients that a cookie or a stick table ties to it.
        self._order(f"set server {backend_id} state maint")
        return True

    def put_back(self, backend_id: str) -> None:
        # It may have left HAProxy's config since.
        if backend_id in (each.id for each in self.backends()):
            self._order(f"set server {backend_id} state ready")

    def check_rights(self) -> None:
        if self._ask("show cli level") != "admin":
            raise DeployError(f"{self.url} is no admin socket of HAProxy. Give its `stats socket` `level admin`.")

    def _order(self, command: str) -> None:
        if refusal := self._ask(command):
            raise DeployError(f"{self.url} refused `{command}`: {refusal}")

    def _ask(self, command: str) -> str:
        try:
            with self._connect() as connection, connection.makefile(errors="replace") as reply:
                connection.sendall(f"{command}\n".encode())
                return reply.read().strip()
        except OSError as error:
            raise DeployError(
                f"{self.url} cannot be reached from this host ({error}). Check dflash_balancers, and HAProxy's "
                "`stats socket`."
            ) from error

    def _connect(self) -> socket.socket:
        address = urlsplit(self.url)
        if address.hostname:
            return socket.create_connection((address.hostname, address.port), TIMEOUT)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(TIMEOUT)
        connection.connect(address.path)
        return connection


def _backend(row: dict[str, str], set_aside: bool) -> Backend:
    host, _, port = row["addr"].rpartition(":")
    return Backend(
        id=f"{row['pxname']}/{row['svname']}",
        pool=row["pxname"],
        names=(row["svname"], host.strip("[]")),
        port=int(port) if port.isdigit() else None,
        # "UP 1/3" is on its way down.
        healthy=row["status"] in ("UP", "no check") and row["weight"] != "0",
        parked=set_aside or row["weight"] == "0",
        open_requests=int(row["scur"] or 0) + int(row["qcur"] or 0),
    )
