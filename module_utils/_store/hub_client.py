"""Asking the Hugging Face hub from a host, which has no huggingface_hub. The token is the host's own."""

from __future__ import annotations

import contextlib
import errno
import http.client
import json
import os
import re
import shutil
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit

from .._core.errors import DeployError
from .._core.secrets import redact
from .._host.accounts import Account

_TIMEOUT = 30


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

    def listing(self, repo: str, revision: str) -> tuple[str, list[HubFile]]:
        """Return the commit that a revision stands for, and its files."""
        with self._get(repo, f"api/models/{repo}/revision/{quote(revision, safe='')}?blobs=true") as reply:
            text = reply.read()
        try:
            about = json.loads(text)
            return about["sha"], [
                HubFile(each["rfilename"], each["size"], each["lfs"]["sha256"] if each.get("lfs") else each["blobId"])
                for each in about["siblings"]
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise DeployError(
                f"{redact(self._endpoint)} gave no usable list of the files of {repo} ({error}). "
                "Check HF_ENDPOINT on the host, or unset dflash_weights_from_hub."
            ) from None

    def resume(self, repo: str, commit: str, name: str, partial: Path) -> None:
        start = partial.stat().st_size
        with (
            self._get(
                repo, f"{repo}/resolve/{commit}/{quote(name)}", {"Range": f"bytes={start}-"} if start else {}
            ) as reply,
            partial.open("ab" if reply.status == http.HTTPStatus.PARTIAL_CONTENT else "wb") as file,
        ):
            shutil.copyfileobj(reply, file, 1 << 20)

    @contextlib.contextmanager
    def _get(
        self, repo: str, path: str, headers: Mapping[str, str] | None = None
    ) -> Iterator[http.client.HTTPResponse]:
        login = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        request = urllib.request.Request(f"{self._endpoint}/{path}", headers={**login, **(headers or {})})
        try:
            with self._opener.open(request, timeout=_TIMEOUT) as reply:
                yield reply
        except urllib.error.HTTPError as error:
            if error.code not in (401, 403, 404):
                raise self._unreachable(error) from None
            token = "this host's token" if self._token else "a host with no token"
            raise DeployError(
                f"The hub has no {repo}, or none for {token} (HTTP {error.code}). Correct the name, give the host an "
                "HF_TOKEN that opens it, or unset dflash_weights_from_hub to download on the controller."
            ) from None
        except OSError as error:
            # A full disk has its own advice.
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise self._unreachable(error) from None
        except (http.client.HTTPException, ValueError) as error:
            # Its text may quote a header.
            raise self._unreachable(type(error).__name__) from None

    def _unreachable(self, reason: object) -> HubUnreachable:
        return HubUnreachable(
            redact(
                f"The host could not download from {self._endpoint} ({reason}). Running again resumes the download. "
                "Or unset dflash_weights_from_hub, to download on the controller.",
                [self._token],
            )
        )


def _token(env: Mapping[str, str], home: str, account: Account) -> str:
    """Look where huggingface_hub would, in files that the environment's owner may read."""
    if token := env.get("HF_TOKEN") or env.get("HUGGING_FACE_HUB_TOKEN"):
        return token.strip()
    hub_home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or home + '/.cache'}/huggingface"
    path = Path(env.get("HF_TOKEN_PATH") or f"{hub_home}/token")
    return path.read_text().strip() if account.may(os.R_OK, path) else ""
