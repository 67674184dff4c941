"""Real podman containers, with storage of their own. Their image is empty, and borrows this machine's /usr."""

import json
import shlex
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._adoption.host_view import HostView
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._engines.translation import Translation
from ansible_collections.dflash.deploy.plugins.module_utils._models.hub_cache import cached_snapshots
from tests.support.adoption import SECRET, needs, operator_of
from tests.support.gpus import STANDINS

SGLANG = "python3 -m sglang.launch_server --host 0.0.0.0 --port 8000"
STORAGE = '[storage]\ndriver = "vfs"\nrunroot = "{0}/run"\ngraphroot = "{0}/root"\n'
CONFIG = """\
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
tmp_dir = "{0}/tmp"
runtime = "runc"
events_logger = "none"
[network]
network_backend = "netavark"
network_config_dir = "{0}/networks"
"""


@pytest.fixture
def operator(host, tmp_path_factory):
    needs("podman", "runc", "iptables", "/usr/bin/python3", "/usr/lib/podman/netavark")
    # podman limits the length of runroot.
    folder = tmp_path_factory.mktemp("p")
    with operator_of(host) as operator:
        operator.env["PATH"] += ":/usr/sbin"
        operator.env["CONTAINERS_CONF"] = str(operator.write("containers.conf", CONFIG.format(folder)))
        operator.env["CONTAINERS_STORAGE_CONF"] = str(operator.write("storage.conf", STORAGE.format(folder)))
        operator.sh("mkdir image; cd image; ln -s usr/bin usr/lib usr/lib64 .; tar c . | podman import - base")
        yield operator
        operator.sh("podman rm --all --force --time 0")


def run(operator, options, command):
    host = operator.host
    mounts = {"/usr": "/usr", STANDINS: "/standins", host.target: "/models/chat", host.gpu_folder: host.gpu_folder}
    volumes = " ".join(f"-v {shlex.quote(f'{outside}:{inside}')}" for outside, inside in mounts.items())
    variables = "-e PYTHONPATH=/standins -e PYTHONDONTWRITEBYTECODE=1 -e HF_TOKEN -e CUDA_STANDIN_DIR"
    variables += " -e LD_LIBRARY_PATH=/usr/lib"
    operator.sh(
        f"podman run -d --name llm -p 127.0.0.1:{host.port}:8000 {volumes} {variables} {options} base {command}"
    )


def inspect(operator):
    return json.loads(operator.output("podman", "inspect", "llm"))[0]


@pytest.mark.slow
def test_vllm_takes_a_containers_published_port_and_gives_it_back(operator, steps):
    host = operator.host
    run(operator, "--restart always -w /models -e CUDA_VISIBLE_DEVICES=1", f"{SGLANG} --model-path chat")
    operator.await_server()
    before, found = inspect(operator), operator.survey("auto")
    assert (found.old.profile.options["model"], found.old.profile.gpus) == (str(host.target), host.gpus.uuids[1:])
    assert found.old.profile.env == {"HF_TOKEN": SECRET, "CUDA_STANDIN_DIR": str(host.gpu_folder)}

    assert steps.deploy(fault="exit-at-start", replace=host.port)["serving"] == "SGLang (container llm)"
    assert steps.deploy(replace=host.port)["result"] == "deployed"
    assert (host.engine(), host.vllm_option("host"), host.vllm_option("served-model-name")) == (
        "vllm",
        "127.0.0.1",
        "chat",
    )
    assert inspect(operator)["State"]["Status"] == "exited"

    assert steps.rollback()["result"] == "rolled back"
    assert host.engine() == "sglang"
    assert (inspect(operator)["Id"], inspect(operator)["HostConfig"]) == (before["Id"], before["HostConfig"])
    assert operator.survey().old.id == found.old.id


@pytest.mark.slow
def test_a_server_under_a_shell_is_asked_to_stop_and_its_hub_cache_is_found(operator):
    snapshot = operator.write("cache/hub/models--org--m/snapshots/abc/config.json", "{}").parent
    operator.write("cache/hub/models--org--m/refs/main", "abc")
    cache = operator.host.folder / "cache"
    options = f"--restart on-failure:3 -v {cache}:/root/.cache/huggingface -e HOME=/root"
    run(operator, options, f"sh -c '{SGLANG} --model-path org/m; exit 1'")
    release = operator.adopt()
    assert cached_snapshots("org/m", release.profile.env, "/nonexistent", {}) == [snapshot]
    service = operator.service()
    operator.stop(quiet_for=2)
    assert "Shutting down" in service.log()
    operator.restore()
    assert operator.survey().old.id == release.id

    cache.rename(cache.with_name("moved"))
    with pytest.raises(DeployError, match=f"{cache} is gone"):
        operator.survey()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "by_exec", "reason"), [("--rm", False, "made with --rm"), ("", True, "not the container's own command")]
)
def test_a_container_that_would_not_bring_its_server_back_is_refused(operator, options, by_exec, reason):
    server = f"{SGLANG} --model-path /models/chat"
    run(operator, options, "sleep infinity" if by_exec else server)
    if by_exec:
        operator.sh(f"podman exec -d llm {server}")
    operator.await_server()
    with pytest.raises(DeployError, match=f"{reason}.*dflash_replace"):
        operator.survey()


def docker_view(root, **host_config):
    """The fields are those of Docker Engine's API."""
    ports = {"8000/tcp": [{"HostIp": "::", "HostPort": "8001"}, {"HostIp": "0.0.0.0", "HostPort": "8001"}]}
    mounts = [{"Source": "/data", "Destination": "/models"}, {"Source": "/fast/m", "Destination": "/models/m"}]
    details = {"Config": {}, "HostConfig": host_config, "NetworkSettings": {"Ports": ports}, "Mounts": mounts}
    return HostView(details, str(root))


def test_options_are_given_the_hosts_paths_and_address(tmp_path):
    (tmp_path / "in-image.jinja").touch()
    inside = {"model": "/models/m", "served-model-name": "/models/m", "tokenizer": "/models/more", "port": "8000"}
    outside = docker_view(tmp_path).translation(Translation({**inside, "chat-template": "/in-image.jinja"}))
    assert outside.options == {
        **inside,
        "model": "/fast/m",
        "tokenizer": "/data/more",
        "host": "0.0.0.0",
        "port": "8001",
    }
    assert list(outside.dropped) == ["--chat-template"]
    with pytest.raises(DeployError, match="does not publish port 30000"):
        docker_view(tmp_path).translation(Translation({"port": "30000"}))


@pytest.mark.parametrize(
    ("request_", "env", "visible"),
    [
        ({"DeviceIDs": ["2", "3"], "Count": 0}, {"NVIDIA_VISIBLE_DEVICES": "all"}, "2,3"),
        ({"DeviceIDs": ["2", "3"], "Count": 0}, {"CUDA_VISIBLE_DEVICES": "1"}, "3"),
        ({"DeviceIDs": ["nvidia.com/gpu=1"], "Count": 0}, {}, "1"),
        ({"DeviceIDs": None, "Count": 2}, {}, "0,1"),
        ({"DeviceIDs": None, "Count": -1}, {"NVIDIA_VISIBLE_DEVICES": "all"}, None),
        (None, {"NVIDIA_VISIBLE_DEVICES": "GPU-abc"}, "GPU-abc"),
    ],
)
def test_gpus_are_counted_as_the_host_counts_them(request_, env, visible):
    assert docker_view(Path("/"), DeviceRequests=request_ and [request_]).visible_gpus(env) == visible
