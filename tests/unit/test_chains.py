"""Who copies from whom, and what a host may pass on."""

import os
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._relay.pieces import (
    GrowingFile,
    WrongPiece,
    piece_checksums,
)
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer.chains import Chains, Member, taking_part
from ansible_collections.dflash.deploy.plugins.plugin_utils._transfer.peer_transfer import PeerTransfer

PIECE = 256 << 10


def sources(members, checksum):
    chains = Chains(members, {"a": 100, "b": 100})
    wanting = (member for member in members if checksum in member.wanted and not member.gone)
    return {member.name: getattr(chains.source(member, checksum), "name", "controller") for member in wanting}


def test_each_file_has_a_chain_of_the_hosts_that_need_it():
    members = [Member("h1", wanted={"a"}), Member("h2", wanted={"b"}), Member("h3", wanted={"a", "b"})]
    assert sources(members, "a") == {"h1": "controller", "h3": "h1"}
    assert sources(members, "b") == {"h2": "controller", "h3": "h2"}


def test_whoever_has_most_comes_first():
    members = [Member("h1", wanted={"a"}), Member("h2", wanted={"a"}, has={"a": 60}), Member("h3", held={"a"})]
    assert sources(members, "a") == {"h2": "h3", "h1": "h2"}


def test_the_chain_closes_over_a_host_that_is_gone_or_has_failed():
    members = [Member(f"h{number}", wanted={"a"}) for number in range(1, 6)]
    members[1].gone, members[3].failed_by, members[4].failed_by = True, {"h3"}, {"h4", "h3"}
    assert sources(members, "a") == {"h1": "controller", "h3": "h1", "h4": "h1", "h5": "controller"}


def test_a_host_calls_each_peer_once_without_waiting_for_it_to_have_anything():
    hosts = ["h1", "h2", "h3"]
    transfer = PeerTransfer(
        [SimpleNamespace(host=host, files={"a": "a"}, receipt=SimpleNamespace(missing=["a"])) for host in hosts],
        warn=Mock(),
    )
    last, session = transfer._living()[-1], Mock()
    transfer._sessions, transfer._servers = {"h3": session}, {host: {"key": host} for host in hosts}
    chains = Chains(transfer._living(), {"a": 100})

    for event in ({}, {}, {"failure": "timed out"}, {}):
        transfer._note("h3", {"has": {}, "idle": True, **event})
        transfer._direct(last, chains)

    assert [call.args[0] for call in session.order.call_args_list] == [{"server": {"key": key}} for key in ("h2", "h1")]


def test_a_finished_host_stays_while_it_is_a_source_or_the_reserve():
    members = [Member(f"h{number}", wanted={"a"}, has={"a": 100}) for number in range(1, 5)]
    members.append(Member("last", wanted={"a"}, has={"a": 99}))
    chains = Chains(members, {"a": 100})
    assert [member.name for member in chains.no_longer_needed(members)] == ["h1", "h2"]
    members[-1].failed_by = {"h4"}
    assert [member.name for member in chains.no_longer_needed(members)] == ["h1", "h4"]


def test_only_hosts_of_use_open_a_port():
    members = [Member("other", held={"b"}), *(Member(name, held={"a"}) for name in "xyz"), Member("new", wanted={"a"})]
    assert [member.name for member in taking_part(members)] == ["x", "y", "new"]


def test_a_file_grows_only_by_pieces_that_are_right(tmp_path):
    content, landing = os.urandom(3 * PIECE + 5), tmp_path / "landing"
    landing.write_bytes(content)
    file = GrowingFile(tmp_path / "partial", len(content), piece_checksums(landing))

    file.path.write_bytes(content[:PIECE] + bytes(2 * PIECE))
    file.truncate_to_verified()
    assert file.length == PIECE

    landing.write_bytes(content[: 2 * PIECE] + bytes(PIECE))
    with pytest.raises(WrongPiece):
        file.extend_from(landing)
    assert file.length == 2 * PIECE

    landing.write_bytes(content)
    file.extend_from(landing)
    assert file.path.read_bytes() == content
