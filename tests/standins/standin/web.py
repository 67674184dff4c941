"""HTTP in front of an engine."""

import json
import socket
import socketserver
import sys
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler


def listen(engine):
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in engine.host else socket.AF_INET
        allow_reuse_address = True
        daemon_threads = True
        request_queue_size = 128

        def handle_error(self, request, client_address):
            # A balancer's health check hangs up once it has the status.
            if not isinstance(sys.exc_info()[1], ConnectionError):
                super().handle_error(request, client_address)

    server = Server((engine.host, engine.port), Handler)
    server.engine = engine
    return server


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._answer(self.server.engine.get)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.engine.request_open():
            self._answer(lambda path: self.server.engine.post(path, json.loads(body)))

    def _answer(self, route):
        path = self.path.partition("?")[0]
        allowed = self.server.engine.admits(path, self.headers.get("Authorization"))
        status, content = route(path) if allowed else (401, {"error": "Unauthorized"})
        if isinstance(content, Iterator):
            self._stream(content)
            return
        is_text = isinstance(content, str)
        body = (content if is_text else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(event.encode())

    def log_request(self, code="-", size="-"):
        print(f'INFO:     {self.client_address[0]}:{self.client_address[1]} - "{self.requestline}" {code}')
