"""Sending a large file while it is hashed, and checking it on several cores. The host is a folder on this machine."""

import hashlib
import os
import shutil
import threading
from concurrent.futures import Future
from types import SimpleNamespace

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.transfer import Delivery
from ansible_collections.dflash.deploy.plugins.module_utils._store import checkpoints, store
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer import checksums, rsync
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer.sender import Sender
from tests.support.steps import settings_from

SEGMENT, BEGINNING = 256 << 10, 4096
CONTENT = os.urandom(4 * SEGMENT + 5)
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


def flipped(offset):
    return CONTENT[:offset] + bytes([CONTENT[offset] ^ 1]) + CONTENT[offset + 1 :]


@pytest.fixture
def file(tmp_path, monkeypatch):
    """A file of five segments that counts as large."""
    monkeypatch.setattr(checkpoints, "_SMALLEST_SEGMENT", SEGMENT)
    monkeypatch.setattr(checksums, "_LARGE", SEGMENT)
    monkeypatch.setattr(store, "_BEGINNING", BEGINNING)
    (tmp_path / "weights").write_bytes(CONTENT)
    return tmp_path / "weights"


class Host:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch, self.layout = folder, monkeypatch, Layout(folder / "root")
        self.inbox = self.layout.incoming / str(os.geteuid())
        # For each file sent: its name, and how much of it was there already.
        self.sent, self.after_copy = [], lambda path: None
        monkeypatch.setattr(rsync, "copy_locally", self._append)
        self.forget_checksums()

    def forget_checksums(self):
        self.monkeypatch.setenv("XDG_CACHE_HOME", str(self.folder / os.urandom(4).hex()))

    def _append(self, files, inbox):
        for name, path in files.items():
            with open(f"{inbox}/{name}", "ab") as copy:
                self.sent.append((path.name, copy.tell()))
                copy.write(path.read_bytes()[copy.tell() :])
            self.after_copy(self.inbox / name)

    def deliver(self, *files, checking=None, check_mode=False):
        def offer(delivery):
            return store.receive_weights(settings_from(root=str(self.layout.root))[0], delivery, check_mode)

        sender = Sender("gpu1", Delivery({}, {}, os.geteuid(), False), offer, lambda: None, check_mode, True)
        return sender.deliver({file.name: file for file in files}, checking)

    def blobs(self):
        return {path.name: path.read_bytes() for path in self.layout.blobs.glob("*")}


@pytest.fixture
def host(tmp_path, monkeypatch):
    return Host(tmp_path, monkeypatch)


@pytest.mark.parametrize("size", [0, 63, SEGMENT, SEGMENT + 1, 2 * SEGMENT, len(CONTENT)])
def test_a_hash_with_checkpoints_is_plain_sha256(file, size):
    file.write_bytes(CONTENT[:size])
    checksum, states = checkpoints.sha256_with_checkpoints(file)
    assert (checksum, len(states)) == (hashlib.sha256(CONTENT[:size]).hexdigest(), max(0, size - 1) // SEGMENT)


def test_a_segment_beyond_512_mib_counts_its_length_in_two_words(tmp_path, monkeypatch):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(600 << 20)
    monkeypatch.delattr(checkpoints, "sha256_of")
    assert checkpoints.has_sha256(tmp_path / "sparse", *checkpoints.sha256_with_checkpoints(tmp_path / "sparse"))


@pytest.mark.parametrize(
    "content",
    [*map(flipped, (0, SEGMENT - 1, SEGMENT, 3 * SEGMENT + 9, len(CONTENT) - 1)), CONTENT + b"\0", CONTENT[:-1]],
    ids=range(7),
)
def test_no_checkpoints_pass_a_changed_file(file, content):
    _, of_the_right_file = checkpoints.sha256_with_checkpoints(file)
    file.write_bytes(content)
    _, its_own = checkpoints.sha256_with_checkpoints(file)
    assert not any(checkpoints.has_sha256(file, CHECKSUM, states) for states in (of_the_right_file, its_own, []))


def test_a_good_file_passes_with_wrong_checkpoints_and_without_openssl(file, monkeypatch):
    _, states = checkpoints.sha256_with_checkpoints(file)
    assert checkpoints.has_sha256(file, CHECKSUM, states[::-1])
    monkeypatch.setattr(checkpoints, "_libcrypto", lambda: None)
    assert checkpoints.has_sha256(file, CHECKSUM, states)
    assert checkpoints.sha256_with_checkpoints(file) == (CHECKSUM, [])


def test_a_file_is_sent_before_its_checksum_is_known_and_checked_by_segments(host, file, monkeypatch):
    copied = threading.Event()

    def hash_after_the_copy(path):
        assert copied.wait(60), "the copy waited for the hash"
        return checkpoints.sha256_with_checkpoints(path)

    monkeypatch.setattr(checksums, "sha256_with_checkpoints", hash_after_the_copy)
    monkeypatch.delattr(checkpoints, "sha256_of")
    host.after_copy = lambda path: copied.set()

    assert host.deliver(file).changed

    assert (host.sent, host.blobs(), os.listdir(host.inbox)) == ([("weights", 0)], {CHECKSUM: CONTENT}, [])


def test_a_controller_that_has_forgotten_the_checksum_sends_only_what_differs(host, file, tmp_path):
    host.deliver(file)
    host.forget_checksums()
    assert not host.deliver(file).changed

    others = {"other": flipped(0), "alike": flipped(BEGINNING), "twin": flipped(BEGINNING + 1)}
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    host.deliver(*(tmp_path / name for name in others))

    assert host.sent == [(name, 0) for name in ("weights", *others)]
    assert set(host.blobs().values()) == {CONTENT, *others.values()}


def test_files_that_begin_alike_never_share_a_name_in_the_inbox(file, tmp_path):
    """An rsync that still had the name open would write into the other's file, even in the store."""
    (tmp_path / "twin").write_bytes(flipped(SEGMENT))
    names = {store.provisional_name(file), store.provisional_name(tmp_path / "twin")}
    file.write_bytes(flipped(SEGMENT + 1))
    os.utime(file, ns=(0, 0))
    assert len({*names, store.provisional_name(file)}) == 3


def cut(path):
    os.truncate(path, SEGMENT)
    raise DeployError("cut")


def test_a_cut_early_copy_counts_in_check_mode_and_marks_its_instance(host, file, monkeypatch):
    host.after_copy = cut
    with pytest.raises(DeployError, match="cut"):
        host.deliver(file)
    assert os.listdir(host.layout.staged) == ["default"]

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(CONTENT) - SEGMENT))
    assert host.deliver(file, check_mode=True).missing == [CHECKSUM]


def test_nothing_is_sent_early_while_the_room_needed_is_in_doubt(host, file, tmp_path, monkeypatch):
    host.deliver(file)
    others = {"other": flipped(0), "alike": flipped(BEGINNING)}
    for name, content in others.items():
        (tmp_path / name).write_bytes(content)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=len(CONTENT)))
    with pytest.raises(DeployError, match="The weights need"):
        host.deliver(*(tmp_path / name for name in others))
    assert host.sent == [("weights", 0)]


@pytest.mark.parametrize("knew_the_checksum", [False, True])
@pytest.mark.parametrize("knows_the_checksum", [False, True])
def test_a_cut_copy_resumes_under_either_name(host, file, knew_the_checksum, knows_the_checksum):
    if knew_the_checksum:
        checksums.checksums_of([file])
    host.after_copy = cut
    with pytest.raises(DeployError, match="cut"):
        host.deliver(file)
    assert (os.listdir(host.inbox) == [CHECKSUM]) == knew_the_checksum

    host.after_copy = lambda path: None
    if not knows_the_checksum:
        host.forget_checksums()
    host.deliver(file)

    assert (host.sent[1:], host.blobs(), os.listdir(host.inbox)) == ([("weights", SEGMENT)], {CHECKSUM: CONTENT}, [])


def test_a_file_that_is_changed_in_the_inbox_is_sent_twice_and_never_admitted(host, file):
    host.after_copy = lambda path: path.write_bytes(flipped(SEGMENT))
    with pytest.raises(DeployError, match="arrived 2 times with the wrong SHA-256"):
        host.deliver(file)
    assert (host.sent, host.blobs()) == ([("weights", 0)] * 2, {})


def test_nothing_is_admitted_if_the_check_beside_an_early_copy_fails(host, file):
    checking = Future()
    checking.set_exception(DeployError("unsound"))
    with pytest.raises(DeployError, match="unsound"):
        host.deliver(file, checking=checking)
    assert (host.sent, host.blobs()) == ([("weights", 0)], {})


def test_check_mode_sends_nothing_early(host, file):
    assert host.deliver(file, check_mode=True).missing == [CHECKSUM]
    assert not host.layout.root.exists()
