import os
import socket

import pytest

from tests.support.package_index import NO_SETTINGS, serve_index, write_index


@pytest.fixture
def wheels(tmp_path):
    return write_index(tmp_path / "index")


@pytest.fixture
def nowhere():
    """The address of an index that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


@pytest.fixture
def index(wheels, monkeypatch, tmp_path):
    """A private index, and the only one that pip is configured for."""
    for name in [*NO_SETTINGS, *(name for name in os.environ if name.startswith(("PIP_", "UV_")))]:
        monkeypatch.delenv(name, raising=False)
    with serve_index(wheels) as server:
        own = {"PIP_INDEX_URL": server.url(), "XDG_CACHE_HOME": str(tmp_path / "cache"), "NETRC": f"{tmp_path}/netrc"}
        for name, value in {**NO_SETTINGS, **own}.items():
            if value:
                monkeypatch.setenv(name, value)
        yield server
