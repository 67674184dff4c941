"""What is worked out for a container without an engine: its words, its mounts, its network and its record."""

import os
import random
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._adoption.container_units import starts
from ansible_collections.dflash.deploy.plugins.module_utils._adoption.networks import network_in, next_network
from ansible_collections.dflash.deploy.plugins.module_utils._core.container_args import ContainerArgs
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.containers import CDI, GPUS_FLAG, grant, not_listed
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.driver import check_driver
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.nvidia import Gpu
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._host.container_engine import ContainerEngine
from ansible_collections.dflash.deploy.plugins.module_utils._records.container_run import ContainerRun
from ansible_collections.dflash.deploy.plugins.module_utils._records.mounts import mounts_for
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import (
    Footprint,
    Image,
    Launch,
    Network,
    Profile,
    Release,
)
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.settings import checked

KEY = "sk-0123456789abcdef"
LLM = Account(900, 900, [44, 900])
IMAGE = Image("vllm:1", ContainerEngine(["/bin/docker"], {"HOME": "/root"}, Account(0, 0, [])), LLM, gpus_by=GPUS_FLAG)
ENDPOINT = Endpoint("127.0.0.1", 30000, "m", KEY)


def release_in(image, **env):
    words = ["--host", "127.0.0.1", "--port", "30000"]
    launch = Launch("sha256:abc", ["vllm", "serve", "/m", *words], env, "/no/home", LLM, image=image)
    parts = (launch, ENDPOINT, Profile({}, {}, []), Footprint(["GPU-a", "GPU-b"]))
    return Release(Release.id_for("systemd", launch), "vllm", "systemd", *parts).as_deployed("/m", words)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--privileged"], "never run privileged"),
        (["--privileged=true"], "never run privileged"),
        (["-e", f"VLLM_API_KEY={KEY}"], "dflash_vllm_env"),
        ([f"-eHF_TOKEN={KEY}"], "dflash_vllm_env"),
        ([f"--env=HTTPS_PROXY=http://me:{KEY}@proxy"], "dflash_vllm_env"),
        (["-p", "80:80"], "dflash_port"),
        (["-p80:80"], "dflash_port"),
        (["--gpus", "all"], "dflash_gpus"),
        (["-d"], "service manager"),
        (["--restart=always"], "service manager"),
        (["--network", "none"], "name of a network"),
        (["--net=container:other"], "name of a network"),
        (["-v /a:/b --rm"], "an item of its own"),
        (["--cap-add IPC_LOCK"], "an item of its own"),
        (["--cap-add", "IPC_LOCK", "vllm/vllm-openai"], "an item of its own"),
        (["-ie", f"HF_TOKEN={KEY}"], "an item of its own"),
        (["--init", "other/image"], "an item of its own"),
        ([KEY], "an item of its own"),
        (f"-e 'KEY={KEY}", "must be a list"),
    ],
)
def test_words_that_would_break_a_promise_are_refused_and_not_shown(words, said):
    with pytest.raises(DeployError, match=said) as refusal:
        checked("container_args", words)
    assert KEY not in str(refusal.value)


def test_words_may_be_one_line_and_keep_their_commas():
    words = checked("container_args", "--mount 'type=bind,src=/a b,target=/c/' --pids-limit -1 -v/d:/e:ro --init")
    assert words == ["--mount", "type=bind,src=/a b,target=/c/", "--pids-limit", "-1", "-v/d:/e:ro", "--init"]
    assert ContainerArgs(words).mount_points == ["/e", "/c"]


def test_no_secret_is_on_the_command_line_and_no_variable_steers_the_client():
    env = {"VLLM_API_KEY": KEY, "PLAIN": KEY, "HOME": "/no/home", "DOCKER_HOST": "tcp://x", "LD_PRELOAD": "/a.so"}
    client = ContainerRun.of(release_in(IMAGE, CUDA_VISIBLE_DEVICES="3,1", **env)).server("llm")
    assert KEY not in " ".join(client.argv)
    assert client.env == {"VLLM_API_KEY": KEY, "PLAIN": KEY, "HOME": "/root", "CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b"}
    assert {"--env=HOME=/no/home", "--env=DOCKER_HOST=tcp://x", "--user=900:900", "--group-add=44"} < {*client.argv}


def test_a_check_takes_none_of_the_servers_addresses():
    arguments = ["--network", "front", "--ip=10.0.0.9", "--ipc", "host"]
    run = ContainerRun.of(release_in(replace(IMAGE, network=Network(80, ["[::1]:30000"], {}), arguments=arguments)))
    with run.tool(["true"]) as check:
        assert [word for word in check.argv if word.startswith(("--net", "--ip", "--pub", "--shm"))] == [
            "--network=host",
            "--ipc",
        ]
    server = run.server("llm").argv
    assert ("--publish=[::1]:30000:80" in server, server[-4:]) == (True, ["--host", "0.0.0.0", "--port", "80"])


def test_gpus_are_granted_by_uuid():
    assert grant(GPUS_FLAG, ["GPU-a", "GPU-b"]) == ["--gpus", '"device=GPU-a,GPU-b"']
    assert grant(CDI, ["GPU-a", "MIG-b"]) == ["--device", "nvidia.com/gpu=GPU-a", "--device", "nvidia.com/gpu=MIG-b"]
    assert not_listed(["GPU-a", "GPU-b", "MIG-c"], "<uuid>GPU-a</uuid>") == ["GPU-b"]


@pytest.mark.parametrize(("env", "kind"), [({}, "problems"), ({"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}, "warnings")])
def test_an_image_has_its_own_compatibility_library(env, kind):
    findings, gpu = Findings(), Gpu(0, "GPU-a", "H100", 1, 0, [], driver_version="550.1", cuda_version="12.4")
    check_driver("cuda = '13.0'", None, [gpu], env, findings, in_image=True)
    (said,) = getattr(findings, kind)
    assert ("dflash_vllm_image" if kind == "problems" else "library of the image") in said


def test_only_a_release_with_an_image_has_the_new_format():
    boxed, bare = release_in(replace(IMAGE, network=Network(80, ["30000"], {"a": ["alias=b"]}))), release_in(None)
    assert (boxed.to_record()["format"], Release.from_record(boxed.to_record())) == (3, boxed)
    assert (bare.to_record()["format"], "image" in bare.to_record()["launch"]) == (1, False)
    assert release_in(replace(IMAGE, name="another:tag")).id == release_in(IMAGE).id != bare.id
    assert release_in(replace(IMAGE, arguments=["--init"])).id != release_in(IMAGE).id


def seen_inside(mounts, path, hops=0):
    """Resolve a path as a container with only these mounts would."""
    parts = Path(os.path.normpath(path)).parts
    outside = None
    for count in range(1, len(parts) + 1):
        inside = Path(*parts[:count])
        outside = Path(mounts[str(inside)]) if str(inside) in mounts else outside and outside / inside.name
        if outside and outside.is_symlink() and hops < 20:
            return seen_inside(mounts, Path(inside.parent, os.readlink(outside), *parts[count:]), hops + 1)
    return outside


@pytest.mark.parametrize("seed", range(40))
def test_every_file_of_a_model_is_the_same_inside(tmp_path, seed):
    chance = random.Random(seed)
    folders = [tmp_path / name for name in ("hub/blobs", "hub/snapshots/a", "store/deep/er", "model", "model/sub")]
    files = []
    for number in range(12):
        (folder := chance.choice(folders)).mkdir(parents=True, exist_ok=True)
        if files and chance.random() < 0.7:
            aim = chance.choice(files)
            (folder / str(number)).symlink_to(chance.choice([aim, os.path.relpath(aim, folder)]))
        else:
            (folder / str(number)).touch()
        files.append(folder / str(number))
    (named := tmp_path / "x/y/named").parent.mkdir(parents=True)
    named.symlink_to(files[-1].parent)
    (named / "loop").symlink_to(named)
    (named / "broken").symlink_to("/no/such")
    for model in (named, files[-1].parent):
        mounts = mounts_for([str(model)], Account.ours())
        for file in (each for each in model.iterdir() if each.is_file()):
            assert seen_inside(mounts, file) == file.resolve(), mounts


@pytest.mark.skipif(os.geteuid() != 0, reason="needs another user's link")
def test_a_users_link_does_not_open_a_folder_that_is_closed_to_them(tmp_path):
    for name in ("closed", "model"):
        (tmp_path / name).mkdir(mode=0o700)
    (tmp_path / "closed/secret").touch()
    (link := tmp_path / "model/link").symlink_to(tmp_path / "closed/secret")
    assert str(tmp_path / "closed/secret") in mounts_for([str(link.parent)], LLM)
    os.lchown(link, LLM.uid, LLM.gid)
    assert list(mounts_for([str(link.parent)], LLM)) == [str(link.parent)]


def test_a_port_that_the_engine_chose_and_a_fixed_address_are_kept():
    attachment = {"Aliases": None, "DNSNames": ["llm", "0123456789ab"], "IPAMConfig": {"IPv4Address": "10.0.0.9"}}
    details = {
        "Id": "0123456789abcdef",
        "Name": "/shop-llm-1",
        "HostConfig": {"PortBindings": {"8000/tcp": [{"HostIp": "", "HostPort": ""}]}},
        "NetworkSettings": {
            "Ports": {"9/tcp": None, "8000/tcp": [{"HostIp": ip, "HostPort": "30000"} for ip in ("0.0.0.0", "::")]},
            "Networks": {"bridge": {}, "shop": attachment},
        },
    }
    assert network_in(details, ENDPOINT) == Network(
        8000, ["0.0.0.0:30000", "[::]:30000"], {"shop": ["alias=llm", "alias=shop-llm-1", "ip=10.0.0.9"]}
    )


def test_a_port_that_was_private_by_its_networks_default_stays_private():
    asked = {"PortBindings": {"8000/tcp": [{"HostIp": "", "HostPort": "30000"}]}}
    details = {"HostConfig": asked, "NetworkSettings": {}}
    assert network_in(details, ENDPOINT).published == ["127.0.0.1:30000"]
    assert network_in(details, replace(ENDPOINT, listen="0.0.0.0")).published == ["30000"]


def test_a_port_is_published_only_where_one_was_or_on_request():
    published = Network(8000, ["127.0.0.1:30000", "[::1]:30000"], {"shop": ["alias=llm"]})
    on_host, behind_a_port = release_in(None), release_in(replace(IMAGE, network=published))

    def after(last, *words, endpoint=ENDPOINT, **image):
        return next_network(last, endpoint, replace(IMAGE, arguments=words, **image))

    assert (after(on_host), after(None), after(behind_a_port, "--net=host")) == (None, None, None)
    assert after(behind_a_port) == published
    assert after(behind_a_port, engine=replace(IMAGE.engine, command=["/bin/podman"])).joined == {}
    assert after(on_host, is_rootless=True) == Network(30000, ["127.0.0.1:30000"], {})
    assert after(behind_a_port, endpoint=replace(ENDPOINT, port=1)).published == ["127.0.0.1:1"]
    assert after(on_host, "--network", "a", "--network-alias=b") == Network(
        30000, ["127.0.0.1:30000"], {"a": ["alias=b"]}
    )


@pytest.mark.parametrize(
    ("folder", "command", "starts_it"),
    [
        ("/opt/shop", "docker compose up -d", True),
        ("/opt/shop/", "sh -c 'docker-compose up --pull always llm'", True),
        ("", "docker compose -f /opt/shop/llm.yml -p shop up", True),
        ("/opt/shop", "docker compose --file=llm.yml up", True),
        ("", "docker container start -a shop-llm-1", True),
        ("", "podman run -d --name=shop-llm-1 image", True),
        ("/opt/shop", "docker compose -f monitoring.yml up -d", False),
        ("/opt/shop", "docker compose -p monitoring up -d", False),
        ("/opt/shop", "docker compose up --no-deps web", False),
        ("/opt/shop", "docker compose logs -f", False),
        ("/opt/other", "docker compose up", False),
        ("", "docker run -d --link shop-llm-1 image", False),
    ],
)
def test_a_unit_is_taken_to_start_a_container_only_if_its_command_does(folder, command, starts_it):
    labels = {"project": "shop", "service": "llm", "project.working_dir": "/opt/shop"}
    labels["project.config_files"] = "/opt/shop/llm.yml"
    assert starts(command, folder, "shop-llm-1", labels) == starts_it
