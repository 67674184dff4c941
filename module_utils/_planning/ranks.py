"""Spreading a launch over the hosts of a model group, with vLLM's own launcher."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .._core.files import Json
from .._engines import vllm
from .builder import LaunchBuilder

_OF_A_RANK = re.compile(r"nnodes|node-rank|master-addr|headless|data-parallel-(size-local|start-rank|address|rank)")
# A follower serves no HTTP, and need not have the files for it.
_OF_THE_HEAD = re.compile(
    r"host|uds|ssl-.*|enable-ssl-refresh|api-(key|server-count)|hf-token|chat-template|middleware"
)
_LOOPBACK = re.compile(r"=?lo|127\..*")


@dataclass(frozen=True)
class Rank:
    number: int
    hosts: int
    head_address: str
    address: str
    interface: str
    # How many of its GPUs the operator has named.
    gpus: int = 0
    on_cpu: bool = False

    def environment(self, inherited: Json) -> Json:
        """The old server's interfaces are kept, unless they could serve only one host."""
        own = {"GLOO_SOCKET_IFNAME": self.interface, "NCCL_SOCKET_IFNAME": f"={self.interface}"}
        # Otherwise the first request compiles C++, even with enforce-eager.
        own |= {"TORCHDYNAMO_DISABLE": "1"} if self.on_cpu else {}
        kept = {name: value for name, value in inherited.items() if name not in own or not _LOOPBACK.fullmatch(value)}
        return {**own, **kept, "VLLM_HOST_IP": self.address}


def for_followers(options: Json, drafter: str | None) -> Json:
    """Return those of the head's options that every rank must have alike."""
    shared = {
        name: value
        for name, value in options.items()
        if not (_OF_A_RANK.fullmatch(name) or _OF_THE_HEAD.fullmatch(name))
    }
    if speculation := vllm.json_option(shared, vllm.SPECULATION):
        # A follower makes its own folder, under the same name.
        shared[vllm.SPECULATION] = {
            key: value for key, value in speculation.items() if (key, value) != ("model", drafter)
        }
    return shared


def spread(builder: LaunchBuilder, rank: Rank) -> None:
    options, problems = builder.options, builder.findings.problems
    for name in list(filter(_OF_A_RANK.fullmatch, options)):
        del options[name]
    # A size that just fills this host's listed GPUs was meant for one host.
    if vllm.world_size(options) == builder.parallel("tensor") in (1, rank.gpus):
        builder.derive("tensor-parallel-size", rank.hosts * (rank.gpus or 1))
    replicas, world = builder.parallel("data"), vllm.world_size(options)
    if replicas == 1:
        options.update({"nnodes": rank.hosts, "node-rank": rank.number, "master-addr": rank.head_address})
    else:
        local = max(replicas // rank.hosts, 1)
        options.update({"data-parallel-size-local": local, "data-parallel-address": rank.head_address})
        # With more than one, /metrics and the gate's counters would be spread over several processes.
        options.update(
            {"data-parallel-start-rank": rank.number * local}
            if rank.number
            else {"api-server-count": options.get("api-server-count") or 1}
        )
    options.update({"headless": True} if rank.number else {})
    if (replicas if replicas > 1 else world) % rank.hosts:
        kind = "data" if replicas > 1 else "tensor"
        problems.append(
            f"{kind}-parallel-size is {builder.parallel(kind)}, which cannot be spread evenly over the group's "
            f"{rank.hosts} hosts. Set it to a multiple of that in dflash_vllm_args."
        )
    if builder.speculates and builder.parallel("pipeline") > 1:
        problems.append(
            "Across hosts, vLLM with DFlash and pipeline parallelism turns healthy, and fails its first request. "
            "In dflash_vllm_args, set pipeline-parallel-size: 1 and raise tensor-parallel-size."
        )
    if options.get("disable-log-stats"):
        problems.append(
            "Without vLLM's metrics, a busy group could not be told from one that hangs. Set disable-log-stats: null "
            "in dflash_vllm_args."
        )
    if "ray" in (options.get("distributed-executor-backend"), options.get("data-parallel-backend")):
        problems.append("A model group runs on vLLM's own launcher. Take ray out of dflash_vllm_args.")
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        if _LOOPBACK.fullmatch(builder.env.get(name, "")):
            problems.append(
                f"{name} is loopback, on which no other rank can be reached. Take it out of dflash_vllm_env."
            )
