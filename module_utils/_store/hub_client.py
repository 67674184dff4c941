"""Asking the Hugging Face hub from a host, with the host's own token.

huggingface_hub cannot do this job. A fresh host has no copy and may have no package index, and the controller's
copy needs Python 3.11. Its downloads also start again from nothing after an interrupted run.
"""

from __future__ import annotations

import errno
import http.client
import json
import os
import re
import shutil
import socket
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar, cast
from urllib.parse import quote, urlsplit

from .._core.errors import DeployError
from .._core.files import Json
from .._core.secrets import redact
from .._host.accounts import Account
from .._models.hub_cache import hub_home

T = TypeVar("T")

_TIMEOUT = 30
_RETRIES = 5
# The hub counts requests in windows of five minutes.
_LONGEST_WAIT = 300


class HubUnreachable(DeployError):
    pass


@dataclass(frozen=True)
class HubFile:
    name: str
    size: int
    # The SHA-256 of a large file. Of a small one the hub gives only git's SHA-1.
    digest: str

    def __post_init__(self) -> None:
        path = PurePosixPath(self.name)
        if path.is_absolute() or ".." in path.parts or not re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", self.digest):
            raise ValueError(f"{self.name} has no valid name and checksum")


def _file(entry: Json, name: str, git_hash: str) -> HubFile:
    large = entry.get("lfs")
    return HubFile(entry[name], entry["size"], large.get("sha256", large.get("oid")) if large else entry[git_hash])


class _TokenStaysWithHub(urllib.request.HTTPRedirectHandler):
    """Large files are redirected to storage elsewhere."""

    def redirect_request(self, req: urllib.request.Request, *rest: Any) -> urllib.request.Request | None:
        onward = super().redirect_request(req, *rest)
        if onward and urlsplit(onward.full_url)[:2] != urlsplit(req.full_url)[:2]:
            onward.remove_header("Authorization")
        return onward


class HubClient:
    def __init__(self, env: Mapping[str, str], home: str, account: Account) -> None:
        self._endpoint = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._token = _token(env, home, account)
        lowered = {name.lower(): value for name, value in env.items()}
        proxies = {scheme: lowered[f"{scheme}_proxy"] for scheme in ("http", "https") if f"{scheme}_proxy" in lowered}
        if "no_proxy" in lowered:
            # urllib looks nowhere else for it.
            os.environ["no_proxy"] = lowered["no_proxy"]
        trust = ssl.create_default_context(cafile=env.get("SSL_CERT_FILE") or env.get("REQUESTS_CA_BUNDLE"))
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=trust), _TokenStaysWithHub
        )

    def listing(self, repo: str, revision: str, retry: bool) -> tuple[str, list[HubFile]]:
        """Return the commit that a revision stands for, and its files."""

        def ask(path: str) -> tuple[Any, str]:
            def read() -> tuple[bytes, str]:
                with self._open(f"api/models/{repo}/{path}") as reply:
                    return reply.read(), reply.headers.get("Link", "")

            text, link = self._retrying(repo, read, _RETRIES if retry else 0)
            next_page = re.search(r'\?([^>]*)>; *rel="next"', link)
            return json.loads(text), next_page[1] if next_page else ""

        try:
            about, _ = ask(f"revision/{quote(revision, safe='')}?blobs=true")
            if all("size" in each for each in about["siblings"]):
                return about["sha"], [_file(each, "rfilename", "blobId") for each in about["siblings"]]
            # Some mirrors give sizes and checksums only in the tree, which comes in pages.
            files, query = [], "recursive=true"
            while query:
                page, query = ask(f"tree/{about['sha']}?{query}")
                files += [_file(each, "path", "oid") for each in page if each["type"] == "file"]
            return about["sha"], files
        except (ValueError, KeyError, TypeError) as error:
            raise DeployError(
                f"{redact(self._endpoint)} gave no usable list of the files of {repo} ({error}). "
                "Check HF_ENDPOINT on the host, or unset dflash_weights_from_hub."
            ) from None

    def resume(self, repo: str, commit: str, name: str, partial: Path) -> None:
        def append() -> None:
            start = partial.stat().st_size
            with (
                self._open(f"{repo}/resolve/{commit}/{quote(name)}", start) as reply,
                partial.open("ab" if reply.status == http.HTTPStatus.PARTIAL_CONTENT else "wb") as file,
            ):
                shutil.copyfileobj(reply, file, 1 << 20)
                if reply.length:
                    raise http.client.IncompleteRead(b"")

        self._retrying(repo, append, _RETRIES, progress=lambda: partial.stat().st_size)

    def _open(self, path: str, start: int = 0) -> http.client.HTTPResponse:
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        headers |= {"Range": f"bytes={start}-"} if start else {}
        request = urllib.request.Request(f"{self._endpoint}/{path}", headers=headers)
        return cast(http.client.HTTPResponse, self._opener.open(request, timeout=_TIMEOUT))

    def _retrying(self, repo: str, request: Callable[[], T], retries: int, progress: Callable[[], int] = int) -> T:
        """Only failures in a row count, so a large file gets through any number of broken connections."""
        failures, furthest = 0, progress()
        while True:
            try:
                return request()
            except (OSError, http.client.HTTPException, ValueError) as error:
                if progress() > furthest:
                    failures, furthest = 0, progress()
                if failures == retries or not _is_transient(error):
                    raise self._explained(repo, error) from None
                time.sleep(_wait_asked_by(error) or 2**failures)
                failures += 1

    def _explained(self, repo: str, error: Exception) -> Exception:
        if isinstance(error, urllib.error.HTTPError) and error.code in (401, 403, 404):
            token = "this host's token" if self._token else "a host with no token"
            return DeployError(
                f"The hub has no {repo}, or none for {token} (HTTP {error.code}). Correct the name, give the host an "
                "HF_TOKEN that opens it, or unset dflash_weights_from_hub to download on the controller."
            )
        # A full disk has its own advice.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return error
        # The text of any other error may quote a header.
        reason = error if isinstance(error, OSError) else type(error).__name__
        return HubUnreachable(
            redact(
                f"The host could not download from {self._endpoint} ({reason}). Running again resumes the download. "
                "Or unset dflash_weights_from_hub, to download on the controller.",
                [self._token],
            )
        )


def _is_transient(error: Exception) -> bool:
    """A hub that cannot be reached at all is not waited for."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code in (408, 429, 500, 502, 503, 504)
    if isinstance(error, urllib.error.URLError):
        return isinstance(error.reason, (ConnectionResetError, ssl.SSLEOFError))
    return isinstance(error, (ConnectionError, socket.timeout, ssl.SSLError, http.client.IncompleteRead))


def _wait_asked_by(error: Exception) -> int:
    """The hub itself says when its limit lifts in `RateLimit: "api";r=0;t=55`."""
    if not isinstance(error, urllib.error.HTTPError):
        return 0
    limit = error.headers.get("RateLimit", "") if error.code == http.HTTPStatus.TOO_MANY_REQUESTS else ""
    asked = re.fullmatch(r"(\d+)", error.headers.get("Retry-After", "")) or re.search(r"\bt=(\d+)", limit)
    return min(int(asked[1]), _LONGEST_WAIT) if asked else 0


def _token(env: Mapping[str, str], home: str, account: Account) -> str:
    """Look where huggingface_hub would, in files that the environment's owner may read."""
    if token := env.get("HF_TOKEN") or env.get("HUGGING_FACE_HUB_TOKEN"):
        return token.strip()
    path = Path(env.get("HF_TOKEN_PATH") or f"{hub_home(env, home)}/token")
    return path.read_text().strip() if account.may(os.R_OK, path) else ""
