import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._operations.listing import listing
from ansible_collections.dflash.deploy.plugins.module_utils._operations.status import COLLAPSED
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.host_run import HostRun
from ansible_collections.dflash.deploy.plugins.plugin_utils._reporting.scrape_targets import update_targets
from tests.support.balancers import running
from tests.support.local import free_port, request
from tests.support.playbooks import REPO
from tests.support.steps import settings_from

RULES = REPO / "roles/prometheus/files/dflash.rules.yml"
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="needs Debian's package prometheus"
)


def write(path, results, fleet=None, check_mode=False, **variables):
    settings = settings_from(prometheus_targets=str(path))[0]
    runs = {
        name: HostRun(settings, failure=each.get("msg"), unreachable="unreachable" in each, reading=each)
        for name, each in results.items()
    }
    return update_targets(runs, dict.fromkeys(runs, variables), fleet or list(runs), check_mode)


def serving(listen="0.0.0.0", adopted=False):
    return {"releases": [{"role": "current", "adopted": adopted, "listen": listen, "port": 8000, "tls": False}]}


def test_targets_follow_the_fleet_and_outlast_a_dead_host(tmp_path):
    path = tmp_path / "targets.json"

    def targets():
        return [group["targets"][0] for group in json.loads(path.read_text())]

    fleet = {"a": serving(), "b": serving("2001:db8::1"), "c": serving(), "private": serving("127.0.0.1")}
    assert (write(path, fleet, check_mode=True)["changed"], path.exists()) == (True, False)
    assert "listens only on 127.0.0.1" in write(path, fleet)["hosts"]["private"]["problem"]
    assert targets() == ["a:8000", "[2001:db8::1]:8000", "c:8000"]
    assert not write(path, {"a": {"unreachable": True, "msg": "No route."}}, fleet)["changed"]
    write(path, {"a": serving(adopted=True)}, ["a", "b"])
    assert targets() == ["[2001:db8::1]:8000"]

    path.write_text('[{"targets": ["theirs:9100"]}]')
    with pytest.raises(DeployError, match="was left as it is"):
        write(path, fleet)


@needs_prometheus
@pytest.mark.parametrize(("verb", "file"), [("check", RULES), ("test", Path(__file__).with_name("alerts.test.yml"))])
def test_promtool_passes_the_rules(verb, file):
    subprocess.run(["promtool", verb, "rules", file], check=True)
    assert f"< {COLLAPSED}\n" in RULES.read_text()


@needs_prometheus
@pytest.mark.slow
def test_a_real_prometheus_scrapes_the_targets_and_raises_the_alerts(deployed, tmp_path):
    write(tmp_path / "targets.json", {"gpu1": listing(deployed.instance)}, ansible_connection="local")
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "any", "file_sd_configs": [{"files": ["targets.json"]}]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    subprocess.run(["promtool", "check", "config", "prometheus.yml"], cwd=tmp_path, check=True)
    port = free_port()

    def ask(path, name):
        reply = request(port, f"/api/v1/{path}")[1]
        return reply["data"][name] if reply else []

    def raised():
        return {(alert["labels"]["alertname"], alert["labels"]["host"]) for alert in ask("alerts", "alerts")}

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with running(["prometheus", *flags], cwd=tmp_path):
        names = set(re.findall(r"vllm:\w+", RULES.read_text()))
        assert wait_until(lambda: all(ask(f"query?query={name}", "result") for name in names), 60, interval=0.5)
        assert raised() == set()
        request(deployed.port, "/v1/completions", {"prompt": "unseen", "max_tokens": 4000}, key="sk-very-secret")
        assert wait_until(lambda: raised() == {("DFlashAcceptanceCollapsed", "gpu1")}, 30, interval=0.5)
        service_for(deployed.instance, deployed.instance.current()).stop()
        assert wait_until(lambda: ("DFlashServerDown", "gpu1") in raised(), 30, interval=0.5)
