import sys

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._gpus import driver
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.nvidia import Gpu
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.managed import GPU_VERSION
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.runtime import Runtime


@pytest.fixture(autouse=True)
def _own_loader_settings(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "_LOADER_SETTINGS", f"{tmp_path}/*.conf")


def environment(folder, cuda):
    torch = folder / "lib/python3.12/site-packages/torch"
    torch.mkdir(parents=True)
    (torch / "version.py").write_text(f"__version__ = '2.14.0'\ncuda: Optional[str] = {cuda!r}\n")
    (folder / "lib64").symlink_to("lib")
    (folder / "bin").mkdir()
    (folder / "bin/vllm").write_text(f"#!{sys.executable}\nfrom vllm.entrypoints.cli.main import main\n")
    return folder / "bin/vllm"


def check(command, offered, managed=None, env=None):
    findings = Findings()
    gpu = Gpu(0, "GPU-0", "H100", 81559, 0, [], driver_version="570.86.15", cuda_version=offered)
    record = Runtime(command).package_file(driver.TORCH_RECORD) if command.exists() else None
    driver.check_driver(record, managed, [gpu], env or {}, findings)
    return findings


@pytest.mark.parametrize(
    ("built_for", "offered"),
    [("12.8", "12.8"), ("12.9", "13.0"), ("12.9", "12.10"), (None, "12.8"), ("13.0", None), ("13.0", "Not Found")],
)
def test_a_new_enough_driver_or_an_unknown_version_passes(tmp_path, built_for, offered):
    assert check(environment(tmp_path, built_for), offered) == Findings()


def test_an_older_major_version_is_refused(tmp_path):
    (problem,) = check(environment(tmp_path, "13.0"), "12.8").problems
    assert "built for CUDA 13.0, and driver 570.86.15 supports only CUDA 12.8. Upgrade the driver to 580" in problem


def test_an_older_minor_version_is_a_warning(tmp_path):
    findings = check(environment(tmp_path, "12.9"), "12.8")
    assert (findings.problems, len(findings.warnings)) == ([], 1)


def test_a_wrapper_says_nothing_about_the_torch_beside_it(tmp_path):
    command = environment(tmp_path, "13.0")
    command.write_text("#!/bin/sh\nexec /opt/other/bin/vllm\n")
    assert check(command, "12.8") == Findings()


def test_a_plan_knows_the_pinned_wheel_and_postpones_any_other(tmp_path):
    assert "CUDA 13.0" in check(tmp_path / "vllm", "12.8", GPU_VERSION).problems[0]
    findings = check(tmp_path / "vllm", "12.8", "0.99.0")
    assert (findings.problems, len(findings.postponed)) == ([], 1)


@pytest.mark.parametrize("through", ["LD_LIBRARY_PATH", "vLLM's switch", "ld.so.conf"])
@pytest.mark.parametrize(("library", "helps"), [("580.95.05", True), ("575.57.08", False), ("570.86.15", False)])
def test_a_forward_compatibility_library_counts_if_it_is_new_enough(tmp_path, through, library, helps):
    compat = tmp_path / "compat"
    compat.mkdir()
    (compat / f"libcuda.so.{library}").touch()
    (compat / "libcuda.so.1").symlink_to(f"libcuda.so.{library}")
    env = {
        "LD_LIBRARY_PATH": {"LD_LIBRARY_PATH": f"/nowhere:{compat}"},
        "vLLM's switch": {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1", "VLLM_CUDA_COMPATIBILITY_PATH": str(compat)},
    }.get(through)
    if env is None:
        (tmp_path / "compat.conf").write_text(f"{compat}\n")
    findings = check(environment(tmp_path, "13.0"), "12.8", env=env)
    assert (len(findings.problems), len(findings.warnings)) == ((0, 1) if helps else (1, 0))
