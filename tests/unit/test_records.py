import os

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo, sha256_of
from ansible_collections.dflash.deploy.plugins.module_utils._releases.instance import Instance


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (b'{"format": 1, "current": ', "is damaged"),
        (b'{"current": null}', "no format number"),
        (b'{"format": 1}', "is damaged"),
        (b'{"format": 2}', "Upgrade dflash-deploy"),
    ],
)
def test_a_state_that_cannot_be_trusted_is_refused_and_left(tmp_path, content, message):
    instance = Instance(Layout(tmp_path), "default")
    instance.folder.mkdir(parents=True)
    (instance.folder / "state.json").write_bytes(content)
    with pytest.raises(DeployError, match=message):
        instance.state()
    assert (instance.folder / "state.json").read_bytes() == content


def test_a_second_holder_of_the_lock_is_told_of_the_first(tmp_path):
    instance = Instance(Layout(tmp_path), "default")
    with instance.locked("a deploy"), pytest.raises(DeployError, match=rf"a deploy \(pid {os.getpid()}, since"):
        instance.locked("a rollback").__enter__()


def test_a_checksum_is_worked_out_again_only_when_the_file_changes(tmp_path):
    memo, file, asked = Memo(tmp_path / "memo"), tmp_path / "weights", []
    assert [memo.recall("question", lambda: asked.append(1) or 42) for _ in range(2)] == [42, 42]
    assert len(asked) == 1
    for content in (b"one", b"three"):
        file.write_bytes(content)
        assert memo.sha256(file) == sha256_of(file)
