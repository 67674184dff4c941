"""Where a machine takes its packages from: what pip is configured for, which uv would not read by itself."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import quote, unquote

from .._core.secrets import redact
from .pip_settings import read_pip_settings

PYPI = "https://pypi.org/simple"
_LOGIN = re.compile(r"(\w+://)(.*)@(.*)")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


def split_login(url: str) -> tuple[str, tuple[str, str] | None]:
    """Return the URL without its user and password, and those two."""
    parts = None if url.startswith("file:") else _LOGIN.fullmatch(url)
    if parts is None:
        return url, None
    user, _, password = parts[2].partition(":")
    return parts[1] + parts[3], (unquote(user), unquote(password))


def _url(place: str) -> str:
    """Escape the password, so that every program finds the same end to it, and masks all of it."""
    if ":/" not in place:
        return Path(place).expanduser().absolute().as_uri()
    bare, login = split_login(place)
    if login is None:
        return place
    return bare.replace("://", f"://{':'.join(quote(part, safe='') for part in login).rstrip(':')}@", 1)


def _proxy_url(proxy: str) -> str:
    return _url(proxy if "://" in proxy else f"http://{proxy}")


@dataclass(frozen=True, repr=False)
class Sources:
    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    # Folders or pages that list wheels directly.
    find_links: list[str] = field(default_factory=list)
    # By scheme. uv and pip read no_proxy themselves.
    proxies: dict[str, str] = field(default_factory=dict)
    trusted_hosts: list[str] = field(default_factory=list)
    cert: str | None = None
    client_cert: str | None = None

    @classmethod
    def configured(cls, environ: Mapping[str, str] = os.environ) -> Sources:
        pip = read_pip_settings(environ)
        index = environ.get("UV_DEFAULT_INDEX") or environ.get("UV_INDEX_URL") or pip.get("index-url", PYPI)
        no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on")
        extras = f"{environ.get('UV_EXTRA_INDEX_URL', '')} {pip.get('extra-index-url', '')}"

        def variable(name: str) -> str | None:
            return environ.get(name) or environ.get(name.upper())

        proxies = {
            scheme: _proxy_url(proxy)
            for scheme in ("http", "https")
            if (proxy := pip.get("proxy") or variable(f"{scheme}_proxy") or variable("all_proxy"))
        }
        return cls(
            index=None if no_index else _url(index),
            extra_indexes=[] if no_index else [_url(url) for url in extras.split()],
            find_links=[_url(place) for place in pip.get("find-links", "").split()],
            proxies=proxies,
            trusted_hosts=pip.get("trusted-host", "").split(),
            cert=pip.get("cert") or environ.get("REQUESTS_CA_BUNDLE"),
            client_cert=pip.get("client-cert"),
        )

    def __str__(self) -> str:
        return ", ".join(split_login(url)[0] for url in ([self.index] if self.index else self.find_links)) or "nowhere"

    @property
    def urls(self) -> list[str]:
        return [*([self.index] if self.index else []), *self.extra_indexes, *self.find_links]

    def only(self, url: str) -> Sources:
        links = [url] if url in self.find_links else []
        return replace(self, index=None if links else url, extra_indexes=[], find_links=links)

    def redact(self, text: str) -> str:
        logins = filter(None, (split_login(url)[1] for url in (*self.urls, *self.proxies.values())))
        # A user with no password is a token.
        secrets = [password or user for user, password in logins]
        return redact(text, [*secrets, *(quote(secret, safe="") for secret in secrets)])

    def uv_options(self) -> list[str]:
        # From its cached pages uv would miss a package that was added to a mirror after the last failure.
        return ["--refresh"] if self.index else ["--no-index"]

    def uv_environment(self) -> dict[str, str]:
        """Passwords go in variables, because a command line is open to every user of the machine."""
        settings = {
            "UV_DEFAULT_INDEX": None if self.index == PYPI else self.index,
            "UV_EXTRA_INDEX_URL": " ".join(self.extra_indexes),
            "UV_FIND_LINKS": ",".join(self.find_links),
            # pip's rule. By uv's own, one old release in an extra index hides all that the main one has.
            "UV_INDEX_STRATEGY": "unsafe-best-match" if self.extra_indexes else None,
            "UV_INSECURE_HOST": " ".join(self.trusted_hosts),
            "UV_SYSTEM_CERTS": "1",
            # Its reports are searched for phrases.
            "UV_NO_WRAP": "1",
            "SSL_CERT_DIR" if os.path.isdir(self.cert or "") else "SSL_CERT_FILE": self.cert,
            "SSL_CLIENT_CERT": self.client_cert,
            **{f"{scheme.upper()}_PROXY": proxy for scheme, proxy in self.proxies.items()},
        }
        replaced = (*_PROXY_VARIABLES, "uv_default_index", "uv_index_url", "uv_extra_index_url")
        inherited = {name: value for name, value in os.environ.items() if name.lower() not in replaced}
        return {**inherited, **{name: value for name, value in settings.items() if value}}

    def pip_environment(self) -> dict[str, str]:
        """For downloading links. pip sends a login only to the server of an index that names it."""
        inherited = {name: value for name, value in self.uv_environment().items() if not name.startswith("PIP_")}
        settings = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_EXTRA_INDEX_URL": " ".join(self.urls),
            "PIP_TRUSTED_HOST": " ".join(self.trusted_hosts),
            "PIP_CLIENT_CERT": self.client_cert,
            "REQUESTS_CA_BUNDLE": self.cert,
        }
        return {**inherited, **{name: value for name, value in settings.items() if value}}
