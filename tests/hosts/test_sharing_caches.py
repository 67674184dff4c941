"""What the canary has compiled reaches the hosts that are like it, before they start."""

import pytest

from tests.support.fleet import serving_fleet
from tests.support.gpus import Gpus
from tests.support.lab import why_unavailable

pytestmark = [pytest.mark.hosts, pytest.mark.slow, pytest.mark.skipif(why_unavailable(), reason=f"{why_unavailable()}")]

HOME = "/opt/dflash/instances/default/home-*"


def compiled_on(host):
    assert host.sh(f"find {HOME} ! -user llm; find /opt/dflash/incoming -type f") == ""
    return host.sh(f"find {HOME} -name kernel -exec cat {{}} +").split()


def test_like_hosts_get_them_and_no_others(tmp_path):
    with serving_fleet(5, tmp_path) as (hosts, controller):
        controller.group |= {"dflash_vllm_env": {"STANDIN_COMPILES": 1}, "dflash_serial": [1, "100%"]}
        Gpus(name="NVIDIA H200").install(hosts[0].lab, "h3")
        controller.hosts["h4"]["dflash_speculative_tokens"] = 7

        controller.deploy("--limit", "!h5").succeeded()

        assert [compiled_on(host) for host in hosts[:4]] == [[name] * 3 for name in ("h1", "h1", "h3", "h4")]
        # A host that is added later gets them from one that serves already.
        controller.deploy("--check").succeeded()
        assert hosts[4].sh("ls /opt") == ""
        controller.deploy().succeeded()
        assert compiled_on(hosts[4]) == ["h1"] * 3
        assert controller.deploy().succeeded().changed == 0


@pytest.mark.parametrize("obstacle", ["sending", "receiving", "the setting"])
def test_without_them_a_host_compiles_for_itself(tmp_path, obstacle):
    with serving_fleet(2, tmp_path) as ((canary, other), controller):
        controller.group["dflash_vllm_env"] = {"STANDIN_COMPILES": 1}
        controller.deploy("--tags", "stage").succeeded()
        if obstacle == "sending":
            canary.sh(f"cd {HOME}; runuser -u llm -- sh -c 'mkdir -p .triton/cache; truncate -s 5G .triton/cache/huge'")
        elif obstacle == "receiving":
            other.sh("ln -s /bin/false /usr/local/bin/rsync")

        run = controller.deploy(dflash_share_compile_caches=obstacle != "the setting").succeeded()

        assert ("costs only time" in " ".join(run.output.split())) == (obstacle != "the setting"), run.output
        assert compiled_on(other) == ["h2"] * 3
