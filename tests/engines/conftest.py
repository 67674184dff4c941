import pytest

from dflash_deploy._demo import assets
from tests.support import engines
from tests.support.lab import why_unavailable


@pytest.fixture(scope="module")
def runtime():
    if reason := why_unavailable():
        pytest.skip(reason)
    return engines.vllm_runtime()


@pytest.fixture(scope="module")
def drafter(runtime):
    return assets.trained_drafter(runtime.python, assets.target_model())
