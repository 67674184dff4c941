"""Which of a group's ranks are up, for Prometheus. vLLM's own metrics look well when a follower has died."""

from __future__ import annotations

import contextlib
import json
import socket
import socketserver
from collections import Counter
from http.server import BaseHTTPRequestHandler

from .._core.waiting import in_background
from .._records.group import Group

# The rank at fault, when the group hangs and none has exited.
UNKNOWN = -1


class RankMetrics:
    def __init__(self, group: Group) -> None:
        self.down: set[int] = set()
        self.failures: Counter[int] = Counter()
        self._group = group
        self._server: socketserver.TCPServer | None = None
        self._address: str | None = None

    def text(self) -> str:
        ranks = {
            0: ("0", self._group.head),
            **{each.rank: (str(each.rank), each.host) for each in self._group.followers},
        }
        ranks[UNKNOWN] = ("unknown", "unknown")
        lines = []
        for name, kind, value in (
            ("dflash:rank_up", "gauge", lambda rank: int(rank not in self.down)),
            ("dflash:rank_failures_total", "counter", self.failures.__getitem__),
        ):
            lines += [f"# TYPE {name} {kind}"]
            for rank, (label, host) in ranks.items():
                lines += [f'{name}{{rank="{label}",rank_host={json.dumps(host, ensure_ascii=False)}}} {value(rank)}']
        return "\n".join([*lines, ""])

    def offer_on(self, address: str | None) -> None:
        """That is where vLLM offers its own. Healing goes on if the port is taken."""
        if address == self._address:
            return
        if self._server:
            self._server.shutdown()
            self._server.server_close()
        self._server = self._address = None
        with contextlib.suppress(OSError):
            if address:
                self._server, self._address = self._listening(address), address
                in_background(self._server.serve_forever)

    def _listening(self, address: str) -> socketserver.TCPServer:
        text = self.text

        class Handler(BaseHTTPRequestHandler):
            timeout = 5

            def do_GET(self) -> None:
                self.send_response_only(200)
                self.send_header("Content-Type", "text/plain; version=0.0.4")
                self.end_headers()
                self.wfile.write(text().encode())

        class Server(socketserver.TCPServer):
            address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
            allow_reuse_address = True

        return Server((address, self._group.port), Handler)
