"""The hub's config, from a loopback server that answers as the hub does."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

CONFIG = {"rope_theta": 500, "block_size": 8, "dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 2, 11]}}
REPOS = {"open": CONFIG, "retrained": {**CONFIG, "num_hidden_layers": 6}}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo = self.path.split("/")[2]
        if repo == "silent":
            self.server.closing.wait()
        body = json.dumps(REPOS.get(repo)).encode()
        self.send_response(200 if repo in REPOS else 401)
        found = {"ETag": f'"{repo}"', "X-Repo-Commit": "c" * 40}
        for name, value in (found if repo in REPOS else {"X-Error-Code": "GatedRepo"}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub_port():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.closing.set()
        server.shutdown()


@pytest.mark.parametrize(
    ("repo", "block_size", "note"),
    [
        ("open", 8, None),
        ("gated", 16, "acme/gated is gated"),
        ("silent", 16, "could not be reached"),
        ("retrained", 16, "being for other weights: num_hidden_layers is 6"),
    ],
)
def test_it_is_used_or_passed_over_in_one_line(drafter, target, tmp_path, hub_port, repo, block_size, note):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub_port}"}
    command = [Path(sys.executable).with_name("dflash-deploy"), "config", drafter, "--target", target, "--json"]
    env["HF_HUB_ETAG_TIMEOUT"] = "3600"
    said = subprocess.run([*command, f"--repo=acme/{repo}"], env=env, capture_output=True, text=True, timeout=120)
    report = json.loads(said.stdout)
    assert (report["config"]["block_size"], "block_size" in report["guessed"]) == (block_size, bool(note))
    assert [note in line for line in said.stderr.splitlines()] == ([True] if note else [])
