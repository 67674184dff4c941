"""Installing on hosts that have no route out, no pip, and at first no rsync."""

import pytest

from tests.support.lab import Lab, why_unavailable
from tests.support.lab_hosts import LabHost, lab_controller
from tests.support.package_index import NO_SETTINGS, PLAYBOOK, VERSION, write_index

pytestmark = pytest.mark.hosts

VLLM = f"/opt/dflash/runtimes/vllm-{VERSION}-cuda/bin/vllm"
# Takes rsync away, and keeps it as a package in a repository that apt has not been told of.
SET_RSYNC_ASIDE = """
set -e
mkdir -p /srv/package/DEBIAN /srv/package/usr/bin /srv/debs
cp /usr/bin/rsync /srv/package/usr/bin
dpkg --purge rsync
cd /srv/debs
printf 'Package: rsync\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: rsync\\n' > Packages
cp Packages /srv/package/DEBIAN/control
printf '#!/bin/sh\\necho $NEEDRESTART_SUSPEND > /srv/suspended\\n' | install /dev/stdin /srv/package/DEBIAN/postinst
dpkg-deb --build /srv/package rsync.deb
printf 'Filename: ./rsync.deb\\nSize: %s\\n' $(stat -c %s rsync.deb) >> Packages
echo SHA256: $(sha256sum rsync.deb | cut -c-64) >> Packages
"""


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

    host.sh("echo 'deb [trusted=yes] file:/srv/debs ./' > /etc/apt/sources.list")
    install().succeeded().says("rsync was installed with apt-get")
    assert host.sh("cat /srv/suspended") == "1"
    assert host.sh(VLLM) == VERSION
