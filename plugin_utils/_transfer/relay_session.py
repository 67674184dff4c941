"""Running module_utils/_relay on one host, for as long as an ssh session lasts."""

import contextlib
import inspect
import json
import queue
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence

from ...module_utils._core.files import Json
from ...module_utils._relay import main, peer_server, pieces, pulling

# Each comes after those that it imports.
_MODULES = (pieces, peer_server, pulling, main)
_LOADER = """
import json, sys, types
sys.modules["dflash_relay"] = types.ModuleType("dflash_relay")
for name, source in json.loads(sys.stdin.readline()).items():
    module = sys.modules[name] = types.ModuleType(name)
    module.__package__ = "dflash_relay"
    exec(compile(source, name, "exec"), vars(module))
module.main()
"""


class RelaySession:
    """Each report goes into `reports` with the host's name. None follows the last."""

    def __init__(
        self, host: str, ssh: Sequence[str], python: str, reports: queue.Queue[tuple[str, Json | None]]
    ) -> None:
        self._host, self._command, self._reports = host, ssh, reports
        self._orders: queue.Queue[Json | None] = queue.Queue()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._heard_at = time.monotonic()
        # On one line, whatever the login shell.
        command = "exec " + shlex.join([python, "-Ic", f"exec({json.dumps(_LOADER)})"])
        self._ssh = subprocess.Popen(
            [*ssh, command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        self.order({f"dflash_relay.{each.__name__.rpartition('.')[2]}": inspect.getsource(each) for each in _MODULES})
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True).start()

    def order(self, order: Json) -> None:
        self._orders.put(order)

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self._heard_at > main.SILENCE_TIMEOUT

    def last_error(self) -> str:
        self._errors.seek(0)
        lines = self._errors.read().decode(errors="replace").strip().splitlines()
        return lines[-1].removesuffix(".") if lines else "it stopped answering"

    def hang_up(self) -> None:
        self._orders.put(None)
        if self.is_silent:
            # Ansible shares this connection, and its next task would wait in it until TCP gave up.
            subprocess.run([self._command[0], "-Oexit", *self._command[1:]], capture_output=True)

    def await_end(self, deadline: float) -> None:
        """ssh ends only when the host has tidied up."""
        try:
            self._ssh.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self._ssh.kill()
            self._ssh.wait()
        self._errors.close()

    def _write(self) -> None:
        assert self._ssh.stdin
        with contextlib.suppress(OSError), self._ssh.stdin as pipe:
            while (order := self._next_order()) is not None:
                pipe.write(json.dumps(order).encode() + b"\n")
                pipe.flush()

    def _next_order(self) -> Json | None:
        try:
            return self._orders.get(timeout=main.HEARTBEAT)
        except queue.Empty:
            return {}

    def _read(self) -> None:
        assert self._ssh.stdout
        with self._ssh.stdout as pipe:
            for line in pipe:
                # A login script may print anything.
                with contextlib.suppress(ValueError):
                    report = json.loads(line[line.index(b'{"has"') :])
                    self._heard_at = time.monotonic()
                    self._reports.put((self._host, report))
        self._reports.put((self._host, None))
