import io
import os
import tarfile
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Launch
from ansible_collections.dflash.deploy.plugins.module_utils._runtime import compile_caches
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.compile_caches import pack, unpack

COMPILED = {
    ".cache/vllm/torch_compile_cache/a/rank_0_0/model": "graph",
    ".cache/vllm/modelinfos/llama.json": "{}",
    ".triton/cache/b/kernel.cubin": "cubin",
    ".cache/flashinfer/0.7/90a/cached_ops/sampling/.ninja_log": "built",
}
PRIVATE = {
    ".cache/vllm/gpu_p2p_access_cache_for_0,1.json": "{}",
    ".cache/flashinfer/0.7/90a/flashinfer_jit.log": "log",
    ".triton/cache/b/file.lock": "",
    ".cache/huggingface/token": "sesame",
}


def launch_at(home, files=None, **env):
    for name, text in (files or {}).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return Launch("vllm", [], {"HOME": str(home), **env}, str(home), Account.ours())


def contents(home):
    return {str(path.relative_to(home)): path.read_text() for path in home.rglob("*") if path.is_file()}


def give(source, destination):
    with tempfile.TemporaryFile() as archive:
        pack(source, archive)
        archive.seek(0)
        return unpack(destination, archive)


def test_only_what_was_compiled_is_given_with_its_times(tmp_path):
    source = launch_at(tmp_path / "a", COMPILED | PRIVATE)
    (tmp_path / "a/.triton/cache/link").symlink_to(tmp_path / "a/.cache/huggingface/token")
    (tmp_path / "a/.triton/cache/folder").symlink_to(tmp_path / "a/.cache/huggingface")
    os.utime(tmp_path / "a/.triton/cache/b/kernel.cubin", ns=(0, 1700000000123456789))
    assert [give(source, launch_at(tmp_path / "b")) for _ in range(2)] == [True, False]
    assert contents(tmp_path / "b") == COMPILED
    assert (tmp_path / "b/.triton/cache/b/kernel.cubin").stat().st_mtime_ns == 1700000000123456789


def test_a_hosts_own_files_stay_and_its_own_folders_are_used(tmp_path):
    own = {"triton/b/kernel.cubin": "own"}
    places = {"TRITON_CACHE_DIR": "triton", "VLLM_CACHE_ROOT": "~/v", "FLASHINFER_WORKSPACE_BASE": f"{tmp_path}/b/f"}
    give(launch_at(tmp_path / "a", COMPILED | {".triton/cache/b/new": "new"}), launch_at(tmp_path / "b", own, **places))
    assert contents(tmp_path / "b") == {
        **own,
        "triton/b/new": "new",
        "v/modelinfos/llama.json": "{}",
        "v/torch_compile_cache/a/rank_0_0/model": "graph",
        "f/.cache/flashinfer/0.7/90a/cached_ops/sampling/.ninja_log": "built",
    }


def test_an_archive_cannot_write_outside_the_caches(tmp_path):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for name in ("triton/../../../../out", f"{tmp_path}/out", f"triton/{tmp_path}/in", ".bashrc", "triton"):
            tar.addfile(tarfile.TarInfo(name))
        link = tarfile.TarInfo("triton/link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
    archive.seek(0)
    unpack(launch_at(tmp_path / "b"), archive)
    assert list(contents(tmp_path)) == [f"b/.triton/cache{tmp_path}/in"]


def test_an_unpacking_that_fails_leaves_nothing(tmp_path, monkeypatch):
    rooms = iter([None, None])
    monkeypatch.setattr(compile_caches, "_check_room", lambda *_: next(rooms))
    with pytest.raises(StopIteration):
        give(launch_at(tmp_path / "a", COMPILED), launch_at(tmp_path / "b"))
    assert contents(tmp_path / "b") == {}


@pytest.mark.parametrize(("limit", "value", "words"), [("MOST_BYTES", 1, "the limit"), ("_LEFT_FREE", 1 << 60, "free")])
def test_limits(tmp_path, monkeypatch, limit, value, words):
    monkeypatch.setattr(compile_caches, limit, value)
    with pytest.raises(DeployError, match=words):
        give(launch_at(tmp_path / "a", COMPILED), launch_at(tmp_path / "b"))


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_a_link_of_the_servers_user_does_not_lead_root_astray(tmp_path):
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as roots:
        os.chown(home, 65534, 65534)
        Path(home, ".triton").symlink_to(roots)
        with pytest.raises(DeployError, match="Permission denied"):
            give(launch_at(tmp_path, COMPILED), replace(launch_at(Path(home)), account=Account(65534, 65534, [])))
        assert os.listdir(roots) == []
