import importlib.util

import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        pytest.skip("it needs PyTorch: run make setup-all")
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
