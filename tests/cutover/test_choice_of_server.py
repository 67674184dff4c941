"""Which server is replaced when the operator does not say. Each test has a network to itself."""

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._releases.survey import survey
from tests.support.engines import private_network, why_no_private_network
from tests.support.local import free_port


@pytest.fixture(autouse=True)
def _alone():
    if reason := why_no_private_network():
        pytest.skip(reason)
    with private_network():
        yield


def replaced(host, steps, **values):
    old = survey(host.instance, steps.settings(**{"replace": "auto", **values})[0]).old
    return old and old.endpoint.port


def test_the_only_server_even_if_the_port_moves(host, steps):
    assert replaced(host, steps) is None
    host.start_sglang()
    assert replaced(host, steps) == replaced(host, steps, port=free_port()) == host.port


def test_not_one_that_is_on_other_gpus_and_another_port(host, steps):
    host.start_sglang(env={"CUDA_VISIBLE_DEVICES": "0"})
    assert replaced(host, steps, port=free_port(), gpus=[1]) is None
    assert replaced(host, steps, port=free_port(), gpus=[0]) == host.port


def test_among_several_the_operator_must_choose(host, steps):
    first = host.port
    host.start_sglang()
    host.port = free_port()
    host.start_sglang()
    with pytest.raises(DeployError, match=r"Several servers run here: .* Set dflash_replace"):
        replaced(host, steps)
    assert replaced(host, steps, port=first) == replaced(host, steps, replace=first) == first
