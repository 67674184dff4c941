"""Each way of installing, into a clean environment outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.playbooks import REPO, Run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        ["make", "--old-file=setup", "dist", f"DIST={folder}", f"BIN={sys.prefix}/bin"], cwd=REPO, check=True
    )
    return folder


@pytest.fixture
def install(tmp_path, controller):
    """Return a function that installs requirements, and then one that runs the environment's programs."""
    programs = tmp_path / "venv/bin"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env |= {**controller.env, "ANSIBLE_HOME": str(tmp_path / "ansible"), "PATH": f"{programs}:/usr/bin:/bin"}

    def run(program, *arguments):
        controller.write_inventory("hosts.yml")
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run([programs / program, *arguments], cwd=tmp_path, env=env, text=True, **streams)
        return Run(done.returncode, done.stdout)

    def install(*requirements):
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        run("pip", "install", "--no-compile", "--constraint", REPO / "constraints.txt", *requirements).succeeded()
        return run

    return install


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_gives_the_command_and_the_playbooks(source, dist, install, host):
    run = install(next(dist.glob("*.whl")) if source == "wheel" else f"git+{REPO.as_uri()}")
    host.start_sglang()
    run("ansible-playbook", "-i", "hosts.yml", "dflash.deploy.deploy").succeeded().says("Report: ")
    assert host.engine() == "vllm"
    run("dflash-deploy", "rollback").succeeded().says("rolled back")
    assert host.engine() == "sglang"
    # The demo itself takes minutes. These are the files that it and calibration start other interpreters on.
    files = "from dflash_deploy._demo import main, assets as a; print(*a._TRAINER.glob('*'), *a.CALIBRATION.glob('*'))"
    run("python", "-c", files).succeeded().says("site-packages", "trainer/__main__.py", "_calibration/__main__.py")
    pins = "from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer import wheelhouse as w"
    run("python", "-c", f"{pins}; print(w.cpu_constraints())").succeeded().says("transformers==")


def test_the_galaxy_tarballs_roles_work_from_the_manuals_own_playbook(dist, install, host, tmp_path):
    run = install("ansible-core")
    run("ansible-galaxy", "collection", "install", next(dist.glob("dflash-deploy-*.tar.gz"))).succeeded()
    (tmp_path / "own.yml").write_text(
        re.findall(r"(?s)```yaml\n(.*?)```", (REPO / "docs/deploying.md").read_text())[-1]
    )
    host.start_sglang()
    lacking = run("ansible-playbook", "-i", "hosts.yml", "own.yml").failed("needs the Python library supervisor")
    run("pip", "install", "-r", re.search(r"/\S+/requirements.txt", lacking.output)[0]).succeeded()
    assert run("ansible-playbook", "-i", "hosts.yml", "own.yml").succeeded().row("gpu1")["result"] == "deployed"
    assert host.engine() == "vllm"
