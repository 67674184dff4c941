"""Following a peer's growing file with real rsync. A script stands in for ssh, and a folder for the peer."""

import os

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import wait_until
from ansible_collections.dflash.deploy.plugins.module_utils._relay import pulling
from ansible_collections.dflash.deploy.plugins.module_utils._relay.pieces import GrowingFile, piece_checksums

PIECE = 256 << 10
CONTENT = os.urandom(4 * PIECE + 5)


class Link:
    def __init__(self, folder):
        self.folder, self.theirs, self.landing = folder, folder / "theirs/file", folder / "landing"
        self.theirs.parent.mkdir()
        self.theirs.write_bytes(CONTENT)
        self.ours = GrowingFile(folder / "file", len(CONTENT), piece_checksums(self.theirs))
        self.ours.truncate_to_verified()
        user = "uid = 0\ngid = 0\n" if os.geteuid() == 0 else ""
        config = f"use chroot = no\nlog file = /dev/null\n{user}[inbox]\npath = {self.theirs.parent}\n"
        (folder / "rsyncd.conf").write_text(config)

    def follow(self, promised, server="rsync --server --daemon --config=rsyncd.conf ."):
        (self.folder / "ssh").write_text(f"cd {self.folder}; echo >> calls; exec {server}")
        peer = object.__new__(pulling.Peer)
        peer._ssh = ["sh", str(self.folder / "ssh")]
        peer.follow("inbox", self.ours, self.landing, promised)

    def calls(self):
        return (self.folder / "calls").read_text().count("\n")


@pytest.fixture
def link(tmp_path):
    return Link(tmp_path)


def test_each_round_connects_during_the_one_before_and_keeps_only_unchecked_bytes(link, monkeypatch):
    lengths, receive, kept = [PIECE + 7, 2 * PIECE + 9, 3 * PIECE, len(CONTENT)], pulling._Round.receive, []

    def receive_and_grow(self, file, landed):
        assert wait_until(lambda: (link.folder / "calls").exists() and link.calls() == len(kept) + 2, 30)
        receive(self, file, landed)
        kept.append(landed.stat().st_size)
        assert not any(landed.read_bytes()[: (len(kept) - 1) * PIECE])
        link.theirs.write_bytes(CONTENT[: lengths[min(len(kept), 3)]])

    monkeypatch.setattr(pulling._Round, "receive", receive_and_grow)
    link.theirs.write_bytes(CONTENT[: lengths[0]])

    link.follow(promised=lengths[0])

    assert (kept, link.ours.path.read_bytes(), os.listdir(link.landing)) == (lengths, CONTENT, [])


def test_a_round_that_is_cut_short_is_followed_by_another(link, monkeypatch):
    monkeypatch.setattr(pulling, "_MOST_LANDED", PIECE)
    link.follow(len(CONTENT), "rsync --server --daemon --bwlimit=1000 --config=rsyncd.conf .")
    assert link.ours.path.read_bytes() == CONTENT
    assert link.calls() > 2


def test_a_peer_with_no_more_is_at_fault_only_if_it_promised_more(link):
    link.theirs.write_bytes(CONTENT[: PIECE + 7])
    link.follow(promised=PIECE + 7)
    assert link.ours.length == PIECE
    with pytest.raises(pulling.PeerFailed, match="shorter than it said"):
        link.follow(promised=2 * PIECE)


def test_a_peer_that_has_lost_the_file_fails(link):
    link.theirs.unlink()
    with pytest.raises(pulling.PeerFailed, match="No such file"):
        link.follow(len(CONTENT))


def test_a_peer_that_stalls_fails(link, monkeypatch):
    monkeypatch.setattr(pulling, "_STALL_TIMEOUT", 0.2)
    with pytest.raises(pulling.PeerFailed, match="sent nothing"):
        link.follow(len(CONTENT), "sh -c 'while read -r _; do :; done'")
