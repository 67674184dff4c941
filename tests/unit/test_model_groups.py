"""A model group's launch, its signed calls, and its head's view of a busy server, without any host."""

import socket
from concurrent.futures import wait

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._agent import healing
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.waiting import in_background
from ansible_collections.dflash.deploy.plugins.module_utils._engines import vllm
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Load, RequestError
from ansible_collections.dflash.deploy.plugins.module_utils._host import signed_calls
from ansible_collections.dflash.deploy.plugins.module_utils._planning.ranks import Rank, for_followers
from ansible_collections.dflash.deploy.plugins.module_utils._records.group import Started
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Release
from ansible_collections.dflash.deploy.plugins.plugin_utils._fleet.groups import members_by_group, place_in
from dflash_deploy._hosts.model_groups import in_model_groups
from tests.support.plans import cards, plan

SGLANG = "--model-path /m --tp 4 --nnodes 2 --dist-init-addr head:5000 --api-key sk-0123456789 --node-rank"


def rank(number, hosts=2, **more):
    return {"rank": Rank(number, hosts, "192.0.2.1", f"192.0.2.{number + 1}", "eth1", **more)}


def test_a_follower_has_its_heads_options_and_no_key():
    head = plan(f"{SGLANG} 0 --context-length 9000", cards(81559, 8), placed=rank(0))
    shared = for_followers(head.release.options, "/drafter")
    follower = plan(f"{SGLANG} 1 --dtype float32", cards(81559, 8, others=100), placed=rank(1), vllm_args=shared)

    assert (head.findings.problems, follower.findings.problems) == ([], [])
    ours, theirs = follower.release.options, head.release.options
    assert {name for name in {*ours, *theirs} if ours.get(name) != theirs.get(name)} == {
        "host",
        "node-rank",
        "headless",
    }
    assert [each.release.rank for each in (head, follower)] == [(0, 2), (1, 2)]
    assert (follower.release.footprint.gpus, follower.release.secrets()) == (["GPU-0", "GPU-1"], [])


@pytest.mark.parametrize(
    ("args", "placed", "expected"),
    [
        ({}, rank(0), {"tensor-parallel-size": "2", "nnodes": "2"}),
        ({}, rank(0, gpus=2), {"tensor-parallel-size": "4"}),
        ({"dp": 4}, rank(0), {"data-parallel-size-local": "2", "api-server-count": "1", "nnodes": None}),
        ({"dp": 4}, rank(1), {"data-parallel-start-rank": "2", "headless": True, "api-server-count": None}),
    ],
)
def test_a_fresh_group_is_spread_evenly(args, placed, expected):
    planned = plan(gpus=cards(81559, 4), placed=placed, vllm_args=args)
    assert ({name: planned.release.options.get(name) for name in expected}, planned.findings.problems) == (expected, [])
    assert vllm.rank_of(planned.release.options) == (placed["rank"].number, 2)


@pytest.mark.parametrize(
    ("flags", "settings", "sizes"),
    [
        (None, {}, ("4", None, None)),
        ("--model-path /m --tp 2", {}, ("4", None, None)),
        ("--model-path /m --dp 2", {}, (None, "2", None)),
        ("--model-path /m", {"vllm_args": {"dp": 2}}, (None, "2", None)),
        ("--model-path /m --pp-size 2", {"staged": {"drafter": None}}, (None, None, "2")),
    ],
)
def test_the_listed_gpus_set_the_tensor_parallel_size_only_if_there_is_no_other_kind(flags, settings, sizes):
    planned = plan(flags, cards(143771, 2), placed=rank(0, gpus=2), **settings)
    options = planned.release.options
    assert tuple(options.get(f"{kind}-parallel-size") for kind in ("tensor", "data", "pipeline")) == sizes
    assert planned.findings.problems == []


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"vllm_args": {"tp": 4}}, "tensor-parallel-size is 4, which cannot be spread evenly over the group's 3"),
        ({"vllm_args": {"dp": 2}}, "data-parallel-size is 2, which cannot be spread"),
        ({"vllm_args": {"dp": 3, "disable-log-stats": True}}, "a busy group could not be told"),
        ({"vllm_args": {"pp": 3}}, "fails its first request"),
        ({"vllm_args": {"dp": 3, "data-parallel-backend": "ray"}}, "own launcher"),
        ({"vllm_args": {"dp": 3}, "vllm_env": {"GLOO_SOCKET_IFNAME": "lo"}}, "is loopback"),
    ],
)
def test_a_launch_that_cannot_be_spread_is_refused(settings, said):
    assert said in " ".join(plan(gpus=cards(81559, 4), placed=rank(0, 3), **settings).findings.problems)


def test_the_old_servers_interfaces_are_kept_unless_they_are_loopback():
    inherited = {"NCCL_SOCKET_IFNAME": "ib0", "GLOO_SOCKET_IFNAME": "lo", "VLLM_HOST_IP": "127.0.0.1"}
    assert rank(1)["rank"].environment(inherited) == {
        "NCCL_SOCKET_IFNAME": "ib0",
        "GLOO_SOCKET_IFNAME": "eth1",
        "VLLM_HOST_IP": "192.0.2.2",
    }


def test_a_heads_id_follows_its_followers_and_an_older_controller_cannot_read_it():
    head = plan(gpus=cards(81559), placed=rank(0)).release
    first, second = head.with_followers(["a"]), head.with_followers(["b"])
    assert len({head.id, first.id, second.id}) == 3
    assert (first.to_record()["format"], Release.from_record(first.to_record())) == (4, first)
    assert first.with_key("another-key").launch.followers == ["a"]


@pytest.mark.parametrize("key", ["right", "wrong"])
def test_a_call_is_obeyed_only_with_the_key(key):
    obeyed = []
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            with listener.accept()[0] as connection:
                signed_calls.answer(connection, "right", lambda request: obeyed.append(request) or {"done": 1})

        served = in_background(serve)
        called = in_background(lambda: signed_calls.call(listener.getsockname(), "127.0.0.1", key, {"order": 1}, 5))
        wait([served, called], 10)
    if key == "right":
        assert (called.result(), obeyed) == ({"done": 1}, [{"order": 1}])
    else:
        assert (obeyed, "another key" in str(called.exception())) == ([], True)


class Server:
    def __init__(self, tokens_per_look, status):
        self.tokens, self.tokens_per_look, self.status, self.probes = 0, tokens_per_look, status, 0

    def load(self):
        self.tokens += self.tokens_per_look
        return Load(256, 9000, (self.tokens,))

    def complete(self, prompt, max_tokens):
        self.probes += 1
        raise RequestError("", self.status)


@pytest.mark.parametrize(
    ("tokens_per_look", "status", "is_silent"), [(1, None, False), (0, 503, False), (0, None, True), (0, 500, True)]
)
def test_a_server_is_silent_only_if_it_neither_works_nor_answers(monkeypatch, tokens_per_look, status, is_silent):
    clock, server = [0], Server(tokens_per_look, status)
    monkeypatch.setattr(healing, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    pulse, silences = healing.Pulse(server, Started()), []
    for clock[0] in range(0, 1000, 2):
        silences.append(pulse.silence())
        wait(filter(None, [pulse._probe]))
    assert (max(silences) > 20) == is_silent
    assert not tokens_per_look or server.probes == 1


def test_a_group_is_in_the_inventorys_order_and_must_be_chosen_whole():
    hostvars = {"b": {"dflash_model_group": 1}, "c": {}, "a": {"dflash_model_group": 1, "ansible_host": "192.0.2.1"}}
    (members,) = members_by_group(hostvars, ["b", "c", "a", "b"]).values()
    assert place_in(members, "a", ["a"], "1", "status") == {"group_hosts": [["b", "b"], ["a", "192.0.2.1"]], "place": 1}
    assert place_in(members[:1], "b", ["b"], "1", "deploy") == {}
    with pytest.raises(DeployError, match="leaves out b"):
        place_in(members, "a", ["a", "c"], "1", "rollback")


def test_init_orders_each_group_by_rank_and_notes_a_missing_one():
    def server(number, head):
        return {"servers": [{"rank": number, "hosts": 2, "head": head}]}

    found = in_model_groups(
        {"b": server(1, "x:1"), "alone": {"servers": [{}]}, "c": server(1, "y:1"), "a": server(0, "x:1")}
    )
    assert [(host, each.get("group", {}).get("name"), each.get("ranks_missing")) for host, each in found.items()] == [
        ("a", "a", None),
        ("b", "a", None),
        ("alone", None, None),
        ("c", "c", 1),
    ]
