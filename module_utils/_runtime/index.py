"""Asking package indexes for files with the standard library, for before there is a uv to do it."""

from __future__ import annotations

import base64
import contextlib
import errno
import fnmatch
import html
import http.client
import netrc
import os
import re
import shutil
import ssl
import threading
import time
import urllib.request
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import unquote, urljoin, urlsplit

from .._core.errors import DeployError
from .._core.memo import sha256_of
from .sources import Sources, split_login

# Behind a firewall that drops packets, this is how long a deploy waits to find that out.
PATIENCE = 10
_STALL = 120
_ATTEMPTS = 3
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_NO_ANSWER = (OSError, ValueError, http.client.HTTPException)
# What a proxy says when it cannot get through either.
_GATEWAY_ERRORS = (502, 503, 504)
_REFUSALS = (401, 403, 407)


class Unreachable(DeployError):
    """No index answers. That differs from one that answers with a refusal, which may be a policy."""


@dataclass(frozen=True)
class Wheel:
    url: str
    sha256: str | None

    @property
    def name(self) -> str:
        return os.path.basename(unquote(urlsplit(self.url).path))


def answering(sources: Sources, project: str) -> Sources:
    """Return the sources without those that give no answer: pip skips such a one, and uv would stop at it."""
    pages = {url: _page(sources, url, project) for url in sources.urls}
    outcomes: dict[str, int | str] = dict.fromkeys(pages, f"no answer in {PATIENCE} s")

    def ask(url: str) -> None:
        outcomes[url] = _status(sources, pages[url])

    # A socket's timeout covers neither the name lookup nor the sum over a name's many addresses.
    threads = [threading.Thread(target=ask, args=[url], daemon=True) for url in pages]
    deadline = time.monotonic() + PATIENCE
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    alive = [url for url, outcome in outcomes.items() if isinstance(outcome, int)]
    left = replace(
        sources,
        extra_indexes=[url for url in sources.extra_indexes if url in alive],
        find_links=[url for url in sources.find_links if url in alive],
    )
    if sources.index in alive:
        if outcomes[sources.index] in _REFUSALS:
            raise _refusal(pages[sources.index], f"HTTP {outcomes[sources.index]}")
        return left
    main, *extras = left.extra_indexes or [""]
    left = replace(left, index=main or None, extra_indexes=extras)
    if find(left, project, "*"):
        return left
    if sources.index is None:
        raise Unreachable(f"pip is set to no-index, and finds no {project} in its find-links.")
    raise Unreachable(f"The package index {sources} cannot be reached ({outcomes[sources.index]}).")


def find(sources: Sources, project: str, pattern: str) -> Wheel | None:
    """Return the first wheel of the project whose name, after the project's own, fits a glob pattern."""
    for url in sources.urls:
        for wheel in _listing(sources, _page(sources, url, project)):
            if fnmatch.fnmatchcase(wheel.name, f"{project.replace('-', '_')}-{pattern}.whl"):
                return wheel
    return None


def download(sources: Sources, wheel: Wheel, path: Path) -> None:
    """Fetch a wheel. The path exists only once the file is whole and has the index's checksum."""
    draft = path.with_name(f".{path.name}.partial")
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with _open(sources, wheel.url, _STALL) as reply, draft.open("wb") as file:
                shutil.copyfileobj(reply, file, 1 << 20)
            if sha256_of(draft) == wheel.sha256 if wheel.sha256 else zipfile.is_zipfile(draft):
                draft.rename(path)
                return
            failure = DeployError(
                f"{wheel.name} arrived cut short, or without the SHA-256 checksum that its index gives. "
                "Check that file on the index."
            )
        except _NO_ANSWER as error:
            if getattr(error, "errno", None) in _DISK_FULL:
                raise
            kind = DeployError if isinstance(error, HTTPError) else Unreachable
            failure = kind(f"{split_login(wheel.url)[0]} could not be fetched ({_reason(sources, error)}).")
        finally:
            draft.unlink(missing_ok=True)
        if not attempts_left:
            raise failure


def _page(sources: Sources, url: str, project: str) -> str:
    return url if url in sources.find_links else f"{url.rstrip('/')}/{project}/"


def _local(url: str) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url.startswith("file:") else None


def _status(sources: Sources, page: str) -> int | str:
    """Return the HTTP status, or why there is none."""
    if path := _local(page):
        return (
            200 if os.path.exists(path) else 404 if os.path.exists(path.parent) and page.endswith("/") else "not there"
        )
    try:
        with _open(sources, page, PATIENCE):
            return 200
    except HTTPError as error:
        return _reason(sources, error) if error.code in _GATEWAY_ERRORS else error.code
    except _NO_ANSWER as error:
        return _reason(sources, error)


def _listing(sources: Sources, page: str) -> list[Wheel]:
    path = _local(page)
    if path and path.is_dir() and not (path / "index.html").exists():
        return [Wheel(file.as_uri(), None) for file in sorted(path.glob("*.whl"))]
    if path and not path.exists():
        return []
    try:
        with _open(sources, (path / "index.html").as_uri() if path and path.is_dir() else page, _STALL) as reply:
            base, text = reply.geturl(), reply.read().decode(errors="replace")
    except HTTPError as error:
        # An index on S3 says 403 for a project that it lacks.
        if error.code in (403, 404):
            return []
        raise _refusal(page, _reason(sources, error)) from None
    except _NO_ANSWER as error:
        raise Unreachable(f"{split_login(page)[0]} cannot be reached ({_reason(sources, error)}).") from None
    links = (urljoin(base, html.unescape(link)) for link in re.findall(r"""href=["']([^"']+)""", text))
    return [Wheel(link.partition("#")[0], link.partition("#sha256=")[2] or None) for link in links]


def _refusal(page: str, answer: str) -> DeployError:
    return DeployError(
        f"{split_login(page)[0]} answers {answer}. Check the address, user and password of the index, and of any "
        "proxy, in pip's settings. A host with no-index = true there is sent the controller's wheels instead."
    )


def _reason(sources: Sources, error: Exception) -> str:
    if isinstance(error, HTTPError):
        return f"HTTP {error.code} {error.reason}"
    return sources.redact(str(getattr(error, "reason", error)))


class _Login(urllib.request.BaseHandler):
    """Gives each server its own password, and no other's, wherever a link or a redirect leads."""

    def __init__(self, sources: Sources) -> None:
        split = (split_login(url) for url in reversed(sources.urls))
        self._logins = {urlsplit(url)[:2]: login for url, login in split if login}

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        address = urlsplit(request.full_url)
        if login := self._logins.get(address[:2]) or _from_netrc(address.hostname or ""):
            request.add_unredirected_header(
                "Authorization", f"Basic {base64.b64encode(':'.join(login).encode()).decode()}"
            )
        return request

    https_request = http_request


def _from_netrc(host: str) -> tuple[str, str] | None:
    with contextlib.suppress(OSError, netrc.NetrcParseError):
        if entry := netrc.netrc(os.environ.get("NETRC") or os.path.expanduser("~/.netrc")).authenticators(host):
            return entry[0], entry[2] or ""
    return None


def _tls(sources: Sources, url: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    # Python 3.13 turns this on, and many a company's own authority fails it while pip and uv accept it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if sources.cert:
        context.load_verify_locations(*((None, sources.cert) if os.path.isdir(sources.cert) else (sources.cert,)))
    if sources.client_cert:
        context.load_cert_chain(sources.client_cert)
    if {urlsplit(url).hostname, urlsplit(url).netloc} & set(sources.trusted_hosts):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _open(sources: Sources, url: str, timeout: float) -> http.client.HTTPResponse:
    url = split_login(url)[0]
    direct = urllib.request.proxy_bypass_environment(urlsplit(url).netloc, sources.proxies)  # type: ignore[attr-defined]
    proxies = {} if direct else {scheme: proxy for scheme, proxy in sources.proxies.items() if scheme != "no"}
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler(proxies), urllib.request.HTTPSHandler(context=_tls(sources, url)), _Login(sources)
    )
    opener.addheaders = [("User-Agent", "dflash-deploy"), ("Accept", "text/html, */*;q=0.1")]
    reply: http.client.HTTPResponse = opener.open(url, timeout=timeout)
    return reply
