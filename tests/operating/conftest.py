import pytest

from tests.cutover.conftest import host, steps  # noqa: F401


@pytest.fixture
def deployed(host, steps):  # noqa: F811
    host.start_sglang("--api-key", "sk-very-secret")
    assert steps.deploy()["result"] == "deployed"
    return host
