"""Doing one thing as another user. Root is nobody on an NFS home, and must not follow a user's links."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import TypeVar, cast

from .._core.errors import DeployError
from .accounts import Account

T = TypeVar("T")


def as_user(account: Account | None, work: Callable[[], T]) -> T:
    """Return what `work` returns, which must fit in JSON. None stands for ourselves."""
    if account is None or os.geteuid() != 0 or account.uid == 0:
        return work()
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            with open(writer, "w") as pipe:
                try:
                    account.assume()
                    json.dump({"result": work()}, pipe)
                except Exception as error:
                    json.dump({"error": str(error)}, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        reply = json.loads(pipe.read() or '{"error": "the process was killed"}')
    os.waitpid(child, 0)
    if "error" in reply:
        raise DeployError(f"As the user {account.name}: {reply['error']}")
    return cast(T, reply["result"])
