"""How clients reach the old container, which is how they must reach the new one."""

from __future__ import annotations

from dataclasses import replace

from .._core.container_args import ContainerArgs
from .._core.files import Json
from .._engines.client import Endpoint, with_port
from .._records.release import RELEASE_LABEL, Image, Network, Release

# The engines' own networks, on which containers have no names.
_NAMELESS = ("host", "bridge", "default", "podman", "slirp4netns", "pasta")


def network_of(release: Release | None) -> Network | None:
    """Return None for a server on the host's network."""
    if release is None or release.container is None:
        return release.launch.image.network if release and release.launch.image else None
    details = release.container.engine.find("container", release.container.name)
    return network_in(details, release.endpoint) if details else None


def network_in(details: Json, endpoint: Endpoint) -> Network | None:
    """`details` is what `inspect` says of the container."""
    # The first is as it was asked for. Only the second has a port that the engine chose, and only while it runs.
    tables = (details["HostConfig"].get("PortBindings"), details["NetworkSettings"].get("Ports"))
    for port, bindings in (entry for table in tables for entry in (table or {}).items()):
        if port.endswith("/tcp") and str(endpoint.port) in (each["HostPort"] for each in bindings or []):
            networks = details["NetworkSettings"].get("Networks") or {}
            # A network's or the engine's own default address may be a private one.
            default = "" if endpoint.listen in ("0.0.0.0", "::") else endpoint.listen
            return Network(
                int(port.removesuffix("/tcp")),
                [_address(each["HostIp"] or default, each["HostPort"]) for each in bindings if each["HostPort"]],
                {name: _addresses(details, each) for name, each in networks.items() if name not in _NAMELESS},
            )
    return None


def _address(host: str, port: object) -> str:
    """A port alone is published on the engine's default address."""
    return with_port(host, port) if host else str(port)


def _addresses(details: Json, attachment: Json) -> list[str]:
    # From Docker 25 on, only DNSNames has the host name.
    known = [*(attachment.get("Aliases") or []), *(attachment.get("DNSNames") or [])]
    names = {details["Name"].lstrip("/"), *known} - {details["Id"][:12]}
    fixed = attachment.get("IPAMConfig") or {}
    ips = {"ip": fixed.get("IPv4Address"), "ip6": fixed.get("IPv6Address")}
    return [*(f"alias={name}" for name in sorted(names)), *(f"{kind}={ip}" for kind, ip in ips.items() if ip)]


def next_network(last: Release | None, endpoint: Endpoint, image: Image) -> Network | None:
    """A published port bypasses the host's firewall. So one is published where it was before, and nowhere else."""
    arguments = ContainerArgs(image.arguments)
    network, asked = network_of(last), arguments.networks
    # Rootless Docker's "host" network is one of its own.
    can_share = not (image.is_rootless and image.engine.name == "docker")
    if can_share and ("host" in asked or not (network or asked)):
        return None
    own = [_address("127.0.0.1" if endpoint.listen == "localhost" else endpoint.listen, endpoint.port)]
    network = network or Network(endpoint.port, own, {})
    if last and (last.endpoint.listen, last.endpoint.port) != (endpoint.listen, endpoint.port):
        network = replace(network, published=own)
    is_same_engine = last and last.container_engine == image.engine
    names = [name for name in asked or (network.joined if is_same_engine else ()) if name not in _NAMELESS]
    joined = {name: list(dict.fromkeys([*network.joined.get(name, []), *arguments.addresses])) for name in names}
    return replace(network, joined=joined)


def cut_off(old: Release, new: Release) -> list[str]:
    """Say which containers can reach the old server by a name, and could not reach the new one so."""
    engine, before, after = old.container_engine, network_of(old), network_of(new)
    if engine is None or before is None:
        return []
    kept, found = after.joined if after and new.container_engine == engine else {}, []
    for network in (name for name in before.joined if name not in kept and engine.find("network", name)):
        names = [each.partition("=")[2] for each in before.joined[network]]
        members = engine.names(f"--filter=network={network}") - engine.names(f"--filter=label={RELEASE_LABEL}")
        if clients := sorted(members - set(names)):
            found.append(f"{', '.join(clients)} can reach it as {' or '.join(names)} on the network {network}")
    return found
