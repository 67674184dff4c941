"""The real CPU build, installed on a host with no route out."""

import platform
import time

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._runtime import cpu_build
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.recipe import Recipe
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.wheel_platform import WheelPlatform
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer.wheelhouse import wheels_for
from tests.support import engines
from tests.support.lab import Lab, why_unavailable
from tests.support.lab_hosts import LabHost, lab_controller
from tests.support.package_index import PLAYBOOK

pytestmark = [pytest.mark.vllm, pytest.mark.slow, pytest.mark.hosts]

DEBIAN_12 = WheelPlatform("3.11", platform.machine(), 36)


def test_the_real_wheels_install_offline_and_run(tmp_path, monkeypatch):
    if reason := why_unavailable():
        pytest.skip(reason)
    # Inside a lab the controller has no route out either, so it fills its cache first.
    monkeypatch.setenv("XDG_CACHE_HOME", str(engines.CACHE.parent))
    started = time.monotonic()
    wheels = wheels_for(Recipe("cpu", cpu_build.VERSION, DEBIAN_12))
    size = sum(path.stat().st_size for path in wheels.values())
    print(f"Fetched {len(wheels)} wheels, {size / 2**20:.0f} MiB, in {time.monotonic() - started:.0f} s")
    (tmp_path / "install.yml").write_text(PLAYBOOK)

    with Lab().up(1) as lab:
        controller = lab_controller(lab, tmp_path, dflash_drafter="unused", dflash_device="cpu")
        controller.env["XDG_CACHE_HOME"] = str(engines.CACHE.parent)
        started = time.monotonic()
        controller.run(tmp_path / "install.yml").succeeded().says("from wheels that the controller fetches")
        print(f"Sent and installed in {time.monotonic() - started:.0f} s")

        variables = " ".join(f"{name}={value}" for name, value in engines.VLLM_ENV.items())
        said = LabHost(lab).sh(f"sudo -u deploy -i env {variables} /opt/dflash/runtimes/*/bin/vllm --version")
        assert said.splitlines()[-1] == f"{cpu_build.VERSION}+cpu"
        assert controller.run(tmp_path / "install.yml").succeeded().changed == 0
