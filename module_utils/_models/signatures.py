"""Recognising what failed downloads and other formats leave in place of a model's file."""

from __future__ import annotations

import re
from typing import Any

_GATED = "If the repository is gated, accept its terms and download it again with a token."
_PICKLE = "is a PyTorch pickle, which can run code and is never loaded. Get the .safetensors version."
_SIGNATURES: tuple[tuple[Any, str], ...] = (
    (r"\Z", "is empty. Download it again."),
    (r"version https://git-lfs", "is a Git LFS pointer, not the file itself. Run `git lfs pull`."),
    (rb"GGUF", "is a GGUF file, which vLLM cannot use as a drafter. Get the .safetensors version."),
    (rb"PK\x03\x04|\x80[\x02-\x05]", _PICKLE),
    (rb"\x1f\x8b\x08|\x28\xb5\x2f\xfd|\xfd7zXZ", "is a compressed archive. Unpack it first."),
    (rb"\x00{16}", "begins with zeros, as an unfinished download does. Download it again."),
    (r"(?is)\s*<(!doctype|html|head|\?xml|!--)", f"is a saved web page, such as a sign-in form. {_GATED}"),
    (r"[\w ]{0,30}\. Redirecting to ", "holds a redirect, not the file. Download it again, with `curl -L`."),
    (
        r"(?is)(?!\s*\{\s*\"(?!error))[\s!-~]{0,200}"
        r"(restricted|gated|unauthori[sz]ed|invalid (username|cred)|not found|forbidden|denied|authenticat)",
        f"holds a refusal from the server, not the file. {_GATED}",
    ),
)


def diagnose(start: bytes) -> str | None:
    """Finish the sentence "FILE ..." from the first bytes of a file that could not be read."""
    forms: dict[type, Any] = {bytes: start, str: start.decode("utf-8-sig", errors="replace")}
    return next((meaning for mark, meaning in _SIGNATURES if re.match(mark, forms[type(mark)], re.ASCII)), None)
