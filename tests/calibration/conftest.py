import importlib.util
import sys

import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        pytest.skip("it needs PyTorch: run make setup-all")
    # Ansible replaces this, and PyTorch then fails to import. The product keeps the two in separate processes.
    monkeypatch.setattr(sys, "intern", getattr(sys.intern, "unpatched_implementation", sys.intern))
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
