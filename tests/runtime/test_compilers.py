"""Trying vLLM's compilers before the stop. gcc is the real one, and nvcc and the linker of its output are scripts."""

import os
import shutil
import sysconfig
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._runtime import compilers
from tests.support.compilers import OLD_NVCC, script, write_toolkit, write_vllm
from tests.support.plans import cards, plan

pytestmark = pytest.mark.skipif(
    not shutil.which("gcc") or not os.path.exists(f"{sysconfig.get_path('include')}/Python.h"),
    reason="needs gcc and Python's headers",
)
SAMPLER = "VLLM_USE_FLASHINFER_SAMPLER"
STEERED = {"CUDA_HOME": "/nonexistent", SAMPLER: "0"}


@pytest.fixture
def check(tmp_path, monkeypatch):
    """`fixed` is dflash_vllm_env, and `env` what the server inherits."""
    monkeypatch.setattr(compilers, "package_manager", lambda: "apt-get")

    def check(command=None, flags="", gpus=(), fixed=None, may_install=False, account=None, **env):
        command = command or write_vllm(tmp_path / "venv")
        release, findings = plan(flags).release, Findings()
        env = {"PATH": os.defpath, "CUDA_HOME": str(tmp_path / "cuda"), **env, **(fixed or {})}
        launch = replace(release.launch, program=str(command), env=env, account=account or Account.ours())
        remedies = compilers.check_compilers(replace(release, launch=launch), gpus, fixed or {}, may_install, findings)
        return remedies.env or remedies.packages, " ".join(findings.problems), " ".join(findings.warnings)

    return check


def python_that_says(path, include):
    return script(path, f"""echo '["{include}", "3.99", ["triton"]]'""")


def test_working_compilers_and_no_toolkit_need_nothing(check, tmp_path):
    assert check() == ([], "", "")
    assert check(**write_toolkit(tmp_path / "cuda")) == ([], "", "")


@pytest.mark.skipif(not os.path.exists("/usr/local/cuda/include/curand.h"), reason="needs a CUDA toolkit")
def test_a_real_toolkit_passes(check):
    assert check(CUDA_HOME="/usr/local/cuda") == ([], "", "")


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_missing_compiler_is_installed_or_refused(check, tmp_path, is_installed):
    command = None if is_installed else tmp_path / "runtimes/bin/vllm"
    assert check(command, PATH="/nowhere", may_install=True) == (["gcc", "libc6-dev"], "", "")
    remedies, problems, _ = check(command, PATH="/nowhere")
    assert (remedies, "finds no compiler" in problems, "gcc libc6-dev" in problems) == ([], True, True)


def test_a_wrapper_may_bring_its_own_compiler(check, tmp_path):
    remedies, problems, warnings = check(script(tmp_path / "wrapper", "exit"), PATH="/nowhere", may_install=True)
    assert (remedies, problems, "Unless dflash_vllm_command brings its own" in warnings) == ([], "", True)


@pytest.mark.parametrize(
    ("manager", "package"), [("apt-get", "python3.99-dev"), ("dnf", "python3.99-devel"), ("zypper", "python399-devel")]
)
def test_the_headers_are_those_of_vllms_own_python(check, tmp_path, monkeypatch, manager, package):
    monkeypatch.setattr(compilers, "package_manager", lambda: manager)
    command = write_vllm(tmp_path / "own", python_that_says(tmp_path / "python3", "/usr/include/python3.99"))
    assert check(command, may_install=True) == ([package], "", "")


def test_headers_that_no_package_has_are_refused_in_the_compilers_words(check, tmp_path):
    command = write_vllm(tmp_path / "own", python_that_says(tmp_path / "python3", tmp_path))
    remedies, problems, _ = check(command, may_install=True)
    assert (remedies, "Python.h" in problems) == ([], True)


@pytest.mark.parametrize("compiler", ["/bin/false", "/no/cc"])
def test_cc_outranks_the_gcc_on_the_path(check, compiler):
    assert "name another as CC" in check(CC=compiler)[1]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_it_is_the_servers_user_who_must_be_able_to_compile(check):
    nobody = Account(65534, 65534, [])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        compiler = script(Path(folder, "cc"), 'exec gcc "$@"')
        assert check(compiler, account=nobody, CC=str(compiler))[1] == ""
        compiler.chmod(0o700)
        assert "Permission denied" in check(compiler, account=nobody, CC=str(compiler))[1]


@pytest.mark.parametrize(
    ("faults", "cause"), [({"nvcc": OLD_NVCC}, "Unknown option"), ({"linker": "echo no -lcudart; exit 1"}, "-lcudart")]
)
def test_a_toolkit_that_fails_is_steered_round(check, tmp_path, faults, cause):
    remedies, problems, warnings = check(**write_toolkit(tmp_path / "cuda", **faults))
    assert (remedies, problems, cause in warnings) == (STEERED, "", True)


def test_an_nvcc_is_found_on_the_path_too(check, tmp_path):
    env = write_toolkit(tmp_path / "cuda", OLD_NVCC)
    assert check(CUDA_HOME="", PATH=f"{tmp_path}/cuda/bin:{os.defpath}", **env)[0] == STEERED


def test_an_older_flashinfer_is_not_held_to_a_flag_that_it_does_not_use(check, tmp_path):
    command = write_vllm(tmp_path / "own", modules=["triton", "flashinfer/jit/core"])
    assert check(command, **write_toolkit(tmp_path / "cuda", OLD_NVCC)) == ([], "", "")


def test_the_operators_variables_are_checked_and_never_changed(check, tmp_path):
    env, home = write_toolkit(tmp_path / "cuda", OLD_NVCC), {"CUDA_HOME": str(tmp_path / "cuda")}
    for fixed in (home, {SAMPLER: "1"}):
        remedies, problems, _ = check(fixed=fixed, **env)
        assert (remedies, f"take {next(iter(fixed))} out" in problems) == ([], True)
    assert check(fixed={SAMPLER: "0"}, **env)[:2] == ({"CUDA_HOME": "/nonexistent"}, "")
    assert check(fixed={SAMPLER: "0", **home}, **env)[:2] == ([], "")


def test_an_nvcc_without_a_cxx_compiler_gets_one_if_it_can(check, tmp_path):
    write_toolkit(tmp_path / "cuda")
    for name in ("gcc", "as", "ld"):
        (tmp_path / "cuda/bin" / name).symlink_to(shutil.which(name))
    assert check(PATH=f"{tmp_path}/cuda/bin", may_install=True) == (["g++"], "", "")
    assert check(PATH=f"{tmp_path}/cuda/bin")[:2] == (STEERED, "")


def test_flashinfers_precompiled_packages(check, tmp_path):
    assert check(write_vllm(tmp_path / "a", modules=["triton", "flashinfer_cubin"]))[0] == STEERED
    whole = write_vllm(tmp_path / "b", modules=["triton", "flashinfer_cubin", "flashinfer_jit_cache"])
    assert check(whole) == ([], "", "")
    env, problems, warnings = check(whole, **write_toolkit(tmp_path / "cuda", OLD_NVCC))
    assert (env, problems, "without DeepGEMM's kernels" in warnings) == ({"CUDA_HOME": "/nonexistent"}, "", True)
    env, problems, warnings = check(whole, fixed={"CUDA_HOME": str(tmp_path / "cuda")})
    assert (env, problems, "may fail to start" in warnings) == ([], "", True)


@pytest.mark.parametrize(
    ("architecture", "flags", "is_warned"),
    [
        ("Blackwell", "", True),
        ("Ampere", "--kv-cache-dtype fp8_e4m3", True),
        ("Hopper", "--kv-cache-dtype fp8_e4m3", False),
        ("Hopper", "--kv-cache-dtype fp8_e5m2", True),
        ("Ampere", "", False),
    ],
)
def test_attention_that_needs_nvcc_is_warned_of(check, architecture, flags, is_warned):
    assert ("TRITON_ATTN" in check(flags=flags, gpus=cards(80_000, architecture=architecture))[2]) == is_warned
