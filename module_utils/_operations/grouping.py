"""Staging a host as a rank of a model group: its address, what it must share with the head, and its unit."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import socket
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json, short_digest
from .._core.findings import Findings
from .._core.ranks import Follower, GroupRequest, Joined, Lead, group_port
from .._core.secrets import redact
from .._core.settings import SecretSettings, Settings
from .._core.waiting import wait_until
from .._engines import vllm
from .._host.addresses import address_towards, interfaces, resolved
from .._host.ports import check_address
from .._planning.plan import Plan
from .._planning.ranks import Rank, for_followers
from .._records.group import Group, RankUnreachable
from .._records.instance import Instance
from .._records.release import Release
from .._records.survey import Survey
from .._services.choose import own_part

_SAMPLE_BYTES = 1 << 16
_LISTENER_TIMEOUT = 15
# vLLM's defaults.
_RENDEZVOUS_PORTS = {"master-port": 29501, "data-parallel-rpc-port": 29550}


@dataclass(frozen=True)
class Grouping:
    instance: Instance
    found: Survey
    settings: Settings
    secret: SecretSettings
    request: GroupRequest

    @property
    def _lead(self) -> Lead:
        assert self.request.lead is not None
        return self.request.lead

    @cached_property
    def rank(self) -> Rank:
        settings, last, own = self.settings, self.found.predecessor, interfaces()
        number = last.rank[0] if last and last.rank[1] > 1 else settings.place
        address, group = self._address(own), Group.of(self.instance)
        before = group and (group.head_address if group.is_head else group.followers[0].address)
        # If the deploy then failed, the ranks that serve on could no longer reach one another.
        if before in own and before != address and (serving := self.instance.serving()) and not serving.adopted:
            raise DeployError(
                f"Its address in the group would change from {before} to {address}. Run `dflash-deploy stop` on the "
                "group first, or keep it with VLLM_HOST_IP in this host's dflash_vllm_env."
            )
        head = self._lead.address if settings.place else address
        return Rank(
            number, len(settings.group_hosts), head, address, own[address], len(settings.gpus), settings.device == "cpu"
        )

    def _address(self, own: dict[str, str]) -> str:
        settings, last = self.settings, self.found.predecessor
        given = self.secret.vllm_env.get("VLLM_HOST_IP")
        given = given or (None if settings.place else vllm.head_of(vllm.normalise(self.secret.vllm_args)))
        if given and resolved(str(given)) not in own:
            raise DeployError(
                f"The other ranks cannot reach this host at {given}. Set VLLM_HOST_IP in its own dflash_vllm_env to "
                f"one of {', '.join(own)}, or leave it and master-addr out."
            )
        inherited = last.profile.env.get("VLLM_HOST_IP") if last else None
        if settings.place:
            guesses = [address_towards(self._lead.address)]
        else:
            (_, reached_at), (_, follower) = settings.group_hosts[:2]
            guesses = [vllm.head_of(last.profile.options) if last else None, reached_at, address_towards(follower)]
        for address in (resolved(str(each)) for each in (given, inherited, *guesses) if each):
            if address in own:
                return str(address)
        raise DeployError("It has no IPv4 route to the other ranks. Set VLLM_HOST_IP in this host's dflash_vllm_env.")

    def as_planned(self) -> tuple[Settings, SecretSettings]:
        """A follower runs with its head's options. Only its variables, GPUs and container are its own."""
        if not self.settings.place:
            return self.settings, self.secret
        env = {name: value for name, value in self.secret.vllm_env.items() if name != "VLLM_API_KEY"}
        return replace(self.settings, concurrency=None), SecretSettings(None, self._lead.options, env)

    def lead(self, plan: Plan) -> Lead:
        old, fingerprints = self.found.old, {host: short_digest(key) for host, key in self._keys.items()}
        return Lead(self.rank.address, _shared_options(plan), fingerprints, _alike(plan), old.rank[1] if old else 1)

    @cached_property
    def _keys(self) -> dict[str, str]:
        return {each.host: each.key for each in group.followers} if (group := Group.of(self.instance)) else {}

    def check_follower(self, plan: Plan, findings: Findings) -> None:
        lead, old, head = self._lead, self.found.old, self.settings.head
        for what, own in _alike(plan).items():
            if None not in (own, lead.alike[what]) and own != lead.alike[what]:
                findings.problems.append(
                    f"Every rank must have the same {what}. Here it is {own}, and on {head} {lead.alike[what]}. "
                    "Give the group's hosts the same settings and files."
                )
        ours = _shared_options(plan)
        if differing := sorted(name for name in {*ours, *lead.options} if ours.get(name) != lead.options.get(name)):
            findings.problems.append(
                f"To fit this host, {differing[0]} would be {ours.get(differing[0])}, unlike on {head}. Every rank "
                "must have the same, so set it in the head's dflash_vllm_args."
            )
        spanned = old.rank[1] if old else 1
        if old and (own_part(self.instance, old).main_process() if spanned == 1 else spanned != lead.old_hosts):
            findings.problems.append(
                f"{old} is no rank of the server on {head}, and a failed deploy could not bring it back. Stop it "
                "first: with `dflash-deploy stop` if it is ours, and else yourself, with dflash_replace: nothing here."
            )
        if not Group.of(self.instance):
            with findings.noting_problems():
                _check_port(self.rank.address, self.settings)

    def joined(self, release: Release) -> Joined:
        known = [self.found.old, *self.instance.earlier()]
        original = next((each.id for each in known if each and each.adopted and each.rank[1] > 1), None)
        host = self.settings.group_hosts[self.settings.place][0]
        has_kept_key = short_digest(self._keys.get(host)) == self._lead.fingerprints.get(host)
        return Joined(Follower(host, self.rank.number, self.rank.address, original), release.id, has_kept_key)

    def group(self, joined: list[Joined]) -> Group:
        def keyed(each: Joined) -> Follower:
            offered = each.follower.key or self.request.offered_key
            return replace(each.follower, key=self._keys[each.follower.host] if each.has_kept_key else offered)

        settings, lead, followers = self.settings, self._lead, list(map(keyed, joined))
        return Group(
            str(settings.model_group),
            group_port(settings.instance),
            settings.group_hosts[0][0],
            lead.address,
            followers,
            is_head=not settings.place,
            start_timeout=settings.start_timeout,
        )

    def check_head(self, plan: Plan, group: Group, findings: Findings, check_mode: bool) -> None:
        old, followers = self.found.old, group.followers
        if _shared_options(plan) != self._lead.options:
            findings.problems.append("Its GPUs' free memory changed while its followers were planned. Run again.")
        if [each.rank for each in followers] != list(range(1, len(followers) + 1)):
            ranks = ", ".join(f"{each.host} has {each.rank}" for each in followers)
            findings.problems.append(f"The followers must have one rank each, and {ranks}. List new hosts last.")
        for follower, part in group.parts(old) if old and old.adopted else []:
            if old and part is None and follower.rank < old.rank[1]:
                findings.problems.append(
                    f"{follower} does not run its part of {old}, so there would be no way back. Start it."
                )
        with findings.noting_problems():
            _check_rendezvous(plan.release, old, group.head_address)
        findings.warnings.append(
            f"The ranks' traffic on {', '.join([group.head_address, *(each.address for each in followers)])} is "
            "neither authenticated nor encrypted, and uses random ports. Keep that network to these hosts."
        )
        if check_mode:
            findings.postponed.append("that the ranks can reach one another")
        elif not findings.problems:
            try:
                _check_reach(group)
            except DeployError as error:
                findings.problems.append(
                    f"{error} The ranks must reach one another on every port. Open the firewall between them, or "
                    "choose other addresses with VLLM_HOST_IP in each host's dflash_vllm_env."
                )


def _check_port(address: str, settings: Settings) -> None:
    try:
        check_address(address, group_port(settings.instance))
    except DeployError as error:
        raise DeployError(
            f"A follower hears its head on port {group_port(settings.instance)}, which is taken. "
            f"Free it, or use another dflash_instance."
        ) from error


def _check_rendezvous(release: Release, old: Release | None, address: str) -> None:
    def port_of(each: Release) -> tuple[str, int]:
        options = each.profile.options if each.adopted else each.options
        name = "master-port" if "nnodes" in options else "data-parallel-rpc-port"
        return name, vllm.whole_number(options, name, _RENDEZVOUS_PORTS[name])

    name, port = port_of(release)
    try:
        check_address(address, 0 if old and old.rank[1] > 1 and port_of(old)[1] == port else port)
    except DeployError as error:
        raise DeployError(f"The ranks meet on port {port}, which is taken. Set {name} in dflash_vllm_args.") from error


def _check_reach(group: Group) -> None:
    def listens(follower: Follower) -> bool:
        with contextlib.suppress(RankUnreachable):
            group.ask(follower, "reach", address=follower.address, port=group.port)
            return True
        return False

    with socket.create_server((group.head_address, 0)) as any_port:
        for place, follower in enumerate(group.followers):
            # Its unit has only just been started.
            wait_until(functools.partial(listens, follower), _LISTENER_TIMEOUT, interval=0.3)
            others = [any_port.getsockname(), *((each.address, group.port) for each in group.followers[:place])]
            for address, port in others:
                group.ask(follower, "reach", address=address, port=port)


def _shared_options(plan: Plan) -> Json:
    """They pass through the controller, so one that holds a secret is left out."""
    options, secrets = for_followers(plan.release.options, plan.staged.drafter), plan.release.secrets()
    return {name: value for name, value in options.items() if redact(str(value), secrets) == str(value)}


def _alike(plan: Plan) -> Json:
    staged = plan.staged
    return {
        "version of vLLM": staged.vllm_version,
        "path for the target": staged.target,
        "digest of the target's config": short_digest(staged.target_config),
        "digest of the target's weights": _sampled(Path(staged.target)),
        # Its name is a digest of the weights and the config.
        "folder for the drafter": staged.drafter or "none",
    }


def _sampled(folder: Path) -> str | None:
    """The start, the middle and the end of each shard tell a fine-tune from its base, without reading it all."""
    digest, shards = hashlib.sha256(), sorted(folder.glob("*.safetensors"))
    try:
        for shard in shards:
            with shard.open("rb") as file:
                size = shard.stat().st_size
                for start in (0, size // 2, max(size - _SAMPLE_BYTES, 0)):
                    digest.update(os.pread(file.fileno(), _SAMPLE_BYTES, start))
    # Root may be refused them, on NFS.
    except OSError:
        return None
    return digest.hexdigest()[:12] if shards else None
