import multiprocessing
import os

import pytest

from tests.support.engines import private_network, why_no_private_network
from tests.support.gpus import STANDINS
from tests.support.local import LocalHost
from tests.support.steps import Steps


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = LocalHost(tmp_path)
    monkeypatch.setenv("PATH", f"{STANDINS / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_STANDIN_DIR", str(host.gpu_folder))
    yield host
    host.stop_everything()


@pytest.fixture
def steps(host):
    yield Steps(host)
    for worker in multiprocessing.active_children():
        worker.kill()


@pytest.fixture
def alone():
    """A network of the test's own, where no other test's server is seen."""
    if reason := why_no_private_network():
        pytest.skip(reason)
    with private_network():
        yield
