"""Installing on hosts that have no route out, no pip, and at first no rsync or gcc."""

import pytest

from tests.support.fleet import serving_fleet
from tests.support.gpus import STANDINS
from tests.support.lab import Lab, why_unavailable
from tests.support.lab_hosts import LabHost, lab_controller
from tests.support.package_index import NO_SETTINGS, PLAYBOOK, VERSION, write_index

pytestmark = pytest.mark.hosts

VLLM = f"/opt/dflash/runtimes/vllm-{VERSION}-cuda/bin/vllm"
# Puts the files under /srv/NAME as a package in a repository that apt has not been told of.
PACK = """
set -e
pack() {
    mkdir -p /srv/$1/DEBIAN /srv/debs
    cd /srv/debs
    printf 'Package: %s\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: test\\n' $1 |
        tee -a Packages > /srv/$1/DEBIAN/control
    printf '#!/bin/sh\\necho $NEEDRESTART_SUSPEND > /srv/suspended\\n' | install /dev/stdin /srv/$1/DEBIAN/postinst
    dpkg-deb --build /srv/$1 $1.deb
    printf 'Filename: ./%s.deb\\nSize: %s\\n' $1 $(stat -c %s $1.deb) >> Packages
    printf 'SHA256: %s\\n\\n' $(sha256sum $1.deb | cut -c-64) >> Packages
}
"""
SET_RSYNC_ASIDE = f"""{PACK}
install -D /usr/bin/rsync /srv/rsync/usr/bin/rsync
dpkg --purge rsync
pack rsync
"""
# A gcc that only notes its user, and the stand-in as pip would install it, with a Triton beside it.
VLLM_WITHOUT_GCC = f"""{PACK}
printf '#!/bin/sh\\nid -un > /tmp/compiled-by\\n' | install -D /dev/stdin /srv/gcc/usr/bin/gcc
install -D /dev/null /srv/python3.11-dev/usr/include/python3.11/Python.h
pack gcc; pack libc6-dev; pack python3.11-dev
cd /usr/lib/python3/dist-packages
install -D /dev/null triton.py
echo {STANDINS} > standins.pth
echo 'from standin.vllm import main' | install -D /dev/stdin vllm/entrypoints/cli/main.py
printf '#!/usr/bin/python3\\nfrom vllm.entrypoints.cli.main import main\\nmain()\\n' | install /dev/stdin /usr/bin/vllm
"""
USE_THE_REPOSITORY = "echo 'deb [trusted=yes] file:/srv/debs ./' > /etc/apt/sources.list"


@pytest.fixture
def lab(request):
    if reason := why_unavailable():
        pytest.skip(reason)
    with Lab().up(getattr(request, "param", 1)) as lab:
        yield lab


@pytest.fixture
def install(lab, tmp_path):
    (tmp_path / "install.yml").write_text(PLAYBOOK)
    controller = lab_controller(lab, tmp_path, dflash_drafter="unused", dflash_vllm_version=VERSION)
    controller.env.update(NO_SETTINGS, PIP_INDEX_URL=write_index(tmp_path / "index").as_uri())
    return lambda *flags, **variables: controller.run(tmp_path / "install.yml", *flags, **variables)


@pytest.mark.slow
@pytest.mark.parametrize("lab", [2], indirect=True)
def test_each_host_goes_its_own_way(lab, install, tmp_path):
    cut_off, mirrored = LabHost(lab, "h1"), LabHost(lab, "h2")
    lab.run(["rsync", "-a", "-e", f"ssh -F {lab.ssh_config}", tmp_path / "index", "h1:/srv/"], check=True)
    cut_off.sh("systemd-run python3 -m http.server --directory /srv/index 8080")
    mirrored.sh("cat > /etc/pip.conf", input="[global]\nindex-url = http://h1:8080\n")
    for host in (cut_off, mirrored):
        host.sh("dpkg --purge python3-venv python3.11-venv python3-pip-whl && ! python3 -m pip")

    install().succeeded().says("from wheels that the controller fetches", "from http://h1:8080.")

    for host in (cut_off, mirrored):
        assert host.sh(f"setpriv --reuid=nobody {VLLM}") == VERSION
    assert cut_off.sh("find /opt/dflash/blobs /opt/dflash/incoming -type f") == ""
    assert install().succeeded().changed == 0


@pytest.mark.slow
def test_a_bare_host_gets_rsync_or_is_told_what_to_install(lab, install):
    host = LabHost(lab)
    host.sh("sh", input=SET_RSYNC_ASIDE)
    install(ansible_become=False).failed("Run `sudo apt-get install rsync` there, or set ansible_become: true")
    install("--check").succeeded().says("rsync would be installed with apt-get")
    assert host.sh("ls /opt") == ""
    install().failed("apt-get could not install it")

    host.sh(USE_THE_REPOSITORY)
    install().succeeded().says("rsync was installed with apt-get")
    assert host.sh("cat /srv/suspended") == "1"
    assert host.sh(VLLM) == VERSION


@pytest.mark.slow
@pytest.mark.skipif(why_unavailable(), reason=f"{why_unavailable()}")
def test_a_bare_host_gets_a_compiler_before_its_server_is_stopped(tmp_path):
    with serving_fleet(1, tmp_path) as ((host,), controller):
        host.sh("sh", input=VLLM_WITHOUT_GCC)
        controller.group["dflash_vllm_command"], pid = "/usr/bin/vllm", host.pid()
        controller.deploy("--check").succeeded().says("gcc libc6-dev python3.11-dev would be installed with apt-get")
        controller.deploy().failed("llm finds no compiler", "apt-get could not install it")
        assert host.pid() == pid

        host.sh(USE_THE_REPOSITORY)
        controller.deploy().succeeded().says("python3.11-dev was installed with apt-get")
        assert (host.engine(), host.sh("cat /tmp/compiled-by /srv/suspended").split()) == ("vllm", ["llm", "1"])
