"""Keeping keys and tokens out of text that is shown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

MASK = "********"
_SECRET_NAME = re.compile(r"(^|[-_])(key|token|secret|password)$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def is_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def secret_values(named: Mapping[str, object]) -> list[str]:
    return [str(value) for name, value in named.items() if value and is_secret(name)]


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _URL_PASSWORD.sub(MASK, text)
