"""Reading dflash_container_args, as far as it bears on the words that we give `run` ourselves."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .errors import DeployError
from .secrets import may_be_secret

_NETWORKS = ("--network", "--net")
# A second container must not take these from the server.
_ADDRESSES = {"--network-alias": "alias", "--net-alias": "alias", "--ip": "ip", "--ip6": "ip6"}
_SWITCHES = "--(init|read-only|interactive|no-healthcheck|no-hosts|oom-kill-disable)|-i"
_REFUSED = {
    "--privileged": "vLLM is never run privileged. Grant what it needs with --device or --cap-add",
    "--name": "the container is stopped by the name that we give it",
    "--detach|-d|--rm|--restart|--sig-proxy": "our own service manager runs and restarts the container",
    "--tty|-t": "the container has no terminal",
    "--publish(-all)?|-p|-P": "set dflash_listen and dflash_port instead. With --network=bridge, they are published",
    "--gpus": "set dflash_gpus instead",
    "--user|-u": "vLLM runs as the old server's user",
    "--entrypoint": "the image's own entry point must be `vllm serve`",
}


@dataclass(frozen=True)
class ContainerArgs:
    words: Sequence[str]

    def _options(self) -> Iterator[tuple[str, str, list[str]]]:
        """Yield each option's name, value and words. Nothing but options may come before the image."""
        groups: list[list[str]] = []
        for word in self.words:
            if re.match(r"--?[A-Za-z]", word) or not groups:
                groups.append([])
            groups[-1].append(word)
        for group in groups:
            joined = re.fullmatch(r"(--[^=]+)=(.*)|(-[epuv])=?(\S.*)", group[0], re.DOTALL)
            name, value = (joined[1] or joined[3], joined[2] or joined[4] or "") if joined else (group[0], "")
            yield name, "".join([value, *group[1:2]]), group

    def values(self, *names: str) -> list[str]:
        return [value for name, value, _ in self._options() if name in names]

    def check(self) -> None:
        """No value is shown, since one may be a key."""
        for name, value, group in self._options():
            reason = next((why for names, why in _REFUSED.items() if re.fullmatch(names, name)), None)
            is_whole = group[0] != name or re.fullmatch(_SWITCHES, name)
            if not re.fullmatch(r"--[\w-]+|-\w", name) or group[1 if is_whole else 2 :]:
                raise DeployError(
                    "dflash_container_args must be options of `run`, with each word as an item of its own, such as "
                    "[--cap-add, IPC_LOCK]. vLLM's own options go in dflash_vllm_args."
                )
            if name in ("--env", "-e") and may_be_secret(*value.partition("=")[::2]):
                reason = "a key would show on its command line. Set that variable in dflash_vllm_env"
            if name in _NETWORKS and not re.fullmatch(r"(?!none$)\w[\w.-]*", value):
                reason = "give it only the name of a network on which clients can reach vLLM, or host"
            if reason:
                raise DeployError(f"dflash_container_args cannot have this {name}: {reason}.")

    @property
    def networks(self) -> list[str]:
        return self.values(*_NETWORKS)

    @property
    def addresses(self) -> list[str]:
        return [f"{_ADDRESSES[name]}={value}" for name, value, _ in self._options() if name in _ADDRESSES]

    @property
    def without_networks(self) -> list[str]:
        return [word for name, _, group in self._options() if name not in (*_NETWORKS, *_ADDRESSES) for word in group]

    @property
    def mount_points(self) -> list[str]:
        points = [each.split(":")[:2][-1] for each in self.values("--volume", "-v")]
        for fields in csv.reader(self.values("--mount")):
            points += [each.partition("=")[2] for each in fields if re.match("(dst|dest|destination|target)=", each)]
        return list(map(os.path.normpath, points))
