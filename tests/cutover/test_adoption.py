"""Servers as people start them, stopped and restored. Each test has a network to itself."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._engines.recognise import recognise
from ansible_collections.dflash.deploy.plugins.module_utils._operations.survey import survey
from ansible_collections.dflash.deploy.plugins.module_utils._services.choose import service_for
from tests.support.local import free_port

SGLANG = [sys.executable, "-m", "sglang.launch_server"]

pytestmark = pytest.mark.usefixtures("alone")


def found(host, steps):
    return survey(host.instance, steps.settings(replace=host.port)[0])


@pytest.mark.parametrize(
    "words",
    [
        "--port 8001 org/m --enforce-eager --served-model-name a b",
        "--port=8001 org/m --enforce-eager --served-model-name a b",
        "--served-model-name a b --enforce-eager org/m --port 8001",
    ],
)
def test_vllms_model_may_follow_its_options(words):
    options = recognise(["python", "vllm", "serve", *words.split()]).translate(Path("/nonexistent")).options
    expected = {"model": "org/m", "port": "8001", "enforce-eager": True, "served-model-name": ["a", "b"]}
    assert options == {"host": "0.0.0.0", **expected}


def test_of_two_servers_with_the_same_words_only_the_chosen_one_is_stopped(host, steps):
    servers = []
    for name in ("first", "second"):
        host.port, host.folder = free_port(), host.root.parent / name
        host.folder.mkdir()
        (host.folder / "config.yaml").write_text(f"model-path: m\nport: {host.port}\n")
        servers.append(host.start([*SGLANG, "--config", "config.yaml"]))
    service_for(host.instance, found(host, steps).old).stop()
    assert [server.alive() for server in servers] == [True, False]


_SURVEY_IN_CONTAINER = """
import sys
from ansible_collections.dflash.deploy.plugins.module_utils._adoption.adopt import adopt
from ansible_collections.dflash.deploy.plugins.module_utils._adoption.running import running_servers
print(adopt(running_servers()[0], []).runner)
"""


@pytest.mark.parametrize(
    ("entrypoint", "accepted"),
    [
        ("exec SERVER", False),
        ("SERVER | tee /dev/null", False),
        ("SERVER & wait", False),
        ("exec INIT SERVER", False),
        ("SERVER & sleep infinity; true", True),
        ("sleep infinity & setsid -f SERVER; wait", True),
        ("exec INIT sh -c 'setsid -f SERVER; sleep infinity'", True),
    ],
)
def test_the_container_that_we_are_in_is_never_ended(host, entrypoint, accepted):
    init = host.folder / "tini"
    init.write_text(f"#!{sys.executable}\nimport subprocess, sys\nsubprocess.run(sys.argv[1:])\n")
    init.chmod(0o755)
    server = shlex.join([*SGLANG, "--model-path", "m", "--port", str(host.port)])
    script = entrypoint.replace("SERVER", server).replace("INIT", str(init))
    inside = host.start(["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script])
    enter = ["nsenter", "--pid", "--mount", f"--target={inside.pid}"]
    result = subprocess.run([*enter, sys.executable, "-c", _SURVEY_IN_CONTAINER], capture_output=True, text=True)
    assert (result.stdout == "process\n") if accepted else ("would end the container" in result.stderr), result
