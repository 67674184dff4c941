"""A deploy on a host whose compilers do not work."""

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from tests.support.compilers import OLD_NVCC, write_toolkit


def test_a_broken_compiler_is_refused_even_after_staging(host, steps):
    old = host.start_sglang()
    steps.stage()
    with pytest.raises(DeployError, match="vLLM compiles C as it starts"):
        steps.deploy(vllm_env={"CC": "/bin/false"})
    assert host.server() == old


def test_an_old_nvcc_is_steered_round_until_it_is_mended(host, steps):
    env = write_toolkit(host.folder / "cuda", OLD_NVCC)
    host.start_sglang()
    assert [steps.deploy(vllm_env=env)["result"] for _ in range(2)] == ["deployed", "unchanged"]
    assert host.server().environment()["VLLM_USE_FLASHINFER_SAMPLER"] == "0"
    write_toolkit(host.folder / "cuda")
    assert host.instance.release(steps.stage(vllm_env=env)).launch.env["CUDA_HOME"] == str(host.folder / "cuda")


def test_a_server_that_runs_is_not_restarted_for_its_compilers(host, steps):
    host.start_sglang()
    steps.deploy()
    write_toolkit(host.folder / "cuda", OLD_NVCC)
    assert steps.deploy()["result"] == "unchanged"
