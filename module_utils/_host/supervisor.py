"""Talking to the operator's supervisord, as supervisorctl does."""

from __future__ import annotations

import base64
import http.client
import socket
import urllib.parse
import xmlrpc.client
from dataclasses import dataclass, field
from typing import Any
from xml.parsers.expat import ExpatError

from .._core.errors import DeployError

_TIMEOUT = 30


class RefusedError(DeployError):
    """supervisord answered with a fault, such as NOT_RUNNING."""


@dataclass(frozen=True)
class Control:
    """unix://PATH or http://HOST:PORT, and any USER:PASSWORD."""

    url: str
    login: str | None = field(default=None, repr=False)

    def call(self, method: str, *arguments: str | int) -> Any:
        headers = {"Content-Type": "text/xml"}
        if self.login:
            headers["Authorization"] = f"Basic {base64.b64encode(self.login.encode()).decode()}"
        is_local = self.url.startswith("unix://")
        host = "localhost" if is_local else urllib.parse.urlsplit(self.url).netloc
        connection = http.client.HTTPConnection(host, timeout=_TIMEOUT)
        try:
            if is_local:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(_TIMEOUT)
                connection.sock.connect(self.url.removeprefix("unix://"))
            body = xmlrpc.client.dumps(arguments, f"supervisor.{method}").encode()
            connection.request("POST", "/RPC2", body, headers)
            response = connection.getresponse()
            if response.status != http.client.OK:
                raise DeployError(f"supervisord at {self.url} answered {response.status} {response.reason}.")
            return xmlrpc.client.loads(response.read())[0][0]
        except xmlrpc.client.Fault as fault:
            raise RefusedError(f"supervisord at {self.url} refused {method}: {fault.faultString}.") from fault
        except (OSError, http.client.HTTPException, ExpatError) as error:
            raise DeployError(f"supervisord at {self.url} gave no answer ({error}).") from error
        finally:
            connection.close()
