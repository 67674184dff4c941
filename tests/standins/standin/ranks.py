"""Several hosts that serve one model. As in the real engines, ranks join only once.

A head whose follower has gone stays healthy, and its requests hang. A follower outlives its head, with its memory.
"""

import socket
import time


class Ranks:
    def __init__(self, number, hosts, address, port, signature):
        """`signature` is what all ranks must have alike."""
        self.number, self.hosts, self._head, self._signature = number, hosts, (address, int(port)), signature
        self._links = []

    def join(self):
        if self.number:
            self._links.append(self._connected())
            self._links[0].sendall(f"{self._signature}\n".encode())
            return
        with socket.create_server(self._head) as listener:
            while len(self._links) < self.hosts - 1:
                self._links.append(link := listener.accept()[0])
                assert link.makefile().readline() == f"{self._signature}\n", "the ranks' options differ"

    def _connected(self):
        while True:
            try:
                return socket.create_connection(self._head, 2)
            except OSError:
                time.sleep(0.1)

    def follow(self):
        link = self._links[0]
        link.settimeout(None)
        try:
            while step := link.recv(1):
                link.sendall(step)
        except OSError:
            return

    def step(self):
        """Return once every follower has done its part, which may be never."""
        for link in self._links:
            try:
                link.sendall(b".")
                has_answered = link.recv(1)
            except OSError:
                has_answered = False
            while not has_answered:
                time.sleep(60)
