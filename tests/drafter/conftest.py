import pytest

from tests.support.cli import cli
from tests.support.models import write_drafter, write_target


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def target(tmp_path):
    return write_target(tmp_path / "target")


@pytest.fixture
def drafter(tmp_path):
    return write_drafter(tmp_path / "drafter/weights.safetensors")


@pytest.fixture
def config(target):
    """Run `dflash-deploy config --json`."""
    return lambda drafter, *flags, target=target: cli("config", drafter, "--target", target, "--json", *flags)
