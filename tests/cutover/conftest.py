import multiprocessing
import os

import pytest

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
