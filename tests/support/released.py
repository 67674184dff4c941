"""The released commit's own code, and what was recorded from it."""

import copy
import json
import os
import subprocess
import sys
import zipfile

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.files import waiting_turn
from tests.support.engines import CACHE
from tests.support.gpus import STANDINS
from tests.support.models import write_drafter, write_target
from tests.support.playbooks import REPO

COMMIT = "49be27d"
RECORDED = REPO / "tests/released" / COMMIT
# The released command, run as root, sets /dev/null's mode to 600.
_OWN_DEV_NULL = 'mount -t tmpfs tmpfs "$0" && mknod -m 666 "$0/null" c 1 3 && mount -B "$0/null" /dev/null && exec "$@"'


def tree_of(commit=COMMIT):
    """Return the commit's files, unpacked once into the cache."""
    # CI runs as root in another user's checkout, which git would refuse to read.
    git = ["git", "-c", f"safe.directory={REPO}", "-C", REPO]
    # Status 1 is an unknown commit. Git's other failures must not pass for that.
    asked = [*git, "rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}"]
    if not (REPO / ".git").exists() or subprocess.run(asked, capture_output=True).returncode == 1:
        pytest.skip(f"commit {commit} is not in this clone: run `git fetch --unshallow`")
    tree = CACHE / f"tests/commit-{commit}"
    with waiting_turn(tree.with_suffix(".lock")):
        if not tree.exists():
            draft = tree.with_suffix(".partial")
            draft.mkdir(exist_ok=True)
            subprocess.run(["tar", "-xC", draft], input=subprocess.check_output([*git, "archive", commit]), check=True)
            draft.rename(tree)
    return tree


def import_path(tree):
    return f"{tree}/src:{tree}/collections"


def running_from(tree, controller):
    """Return a controller for tests.support.command that has the same inventory, and runs the tree's code."""
    other = copy.copy(controller)
    other.env = {**controller.env, "PYTHONPATH": import_path(tree)}
    (devices := controller.folder / "dev").mkdir(exist_ok=True)
    other.prefix = [*controller.prefix, "unshare", "--mount", "sh", "-c", _OWN_DEV_NULL, devices]
    return other


def is_released(agent):
    """Only the released agent has this package."""
    with zipfile.ZipFile(agent) as archive:
        return "dflash_agent/_releases/state.py" in archive.namelist()


def surface_of(tree):
    env = {**os.environ, "PYTHONPATH": import_path(tree)}
    return subprocess.check_output([sys.executable, REPO / "tests/released/surface.py", tree], env=env, text=True)


def commands_without_a_host(folder):
    """Return the arguments, by command, with which their --json keys were recorded."""
    python = folder / "python"
    python.write_text(f"#!/bin/sh\nexec {sys.executable} {STANDINS / 'calibration.py'} {folder / 'job.json'}\n")
    python.chmod(0o755)
    models = [write_drafter(folder / "files/drafter.safetensors"), "--target", write_target(folder / "files/target")]
    return {
        "config": models,
        "calibrate": [*models, "--python", python],
        "translate": ["--", "sglang", "serve", "acme/chat", "--tp", "2", "--log-level", "info"],
    }


def init_arguments(controller):
    return [
        "deploy@h1",
        "-b",
        f"--ssh-common-args={controller.hosts['h1']['ansible_ssh_common_args']}",
        "-o",
        "new.yml",
    ]


def lost_keys(name, printed):
    """Return the keys that the released command printed with --json, and that are not in this output."""
    return sorted(set(json.loads((RECORDED / "json-keys.json").read_text())[name]) - key_paths(printed))


def key_paths(value, path=""):
    """Return every key of a JSON value, as .hosts.h1.releases[].id."""
    if isinstance(value, list):
        return {each for item in value for each in key_paths(item, f"{path}[]")}
    if isinstance(value, dict):
        return {each for key, item in value.items() for each in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))}
    return set()
