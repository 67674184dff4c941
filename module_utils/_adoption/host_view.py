"""A containerised server's settings as the host sees them, since the new server is given the host's paths."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from .._core.errors import DeployError
from .._core.files import Json
from .._engines.translation import Translation
from .._models.hub_cache import cache_folder
from .containers import WAY_OUT

# These describe the image, or count GPUs as the container does.
_OF_THE_IMAGE = re.compile(r"HOME|LD_LIBRARY_PATH|CUDA_(HOME|PATH|VISIBLE_DEVICES)|\w+_VERSION")


class HostView:
    def __init__(self, details: Json, root: str) -> None:
        """`details` is what `inspect` says of the container, and `root` is where we see its files."""
        self._details, self._root = details, root

    def path(self, inside: str) -> str | None:
        """Return None for a file that is in the container alone."""
        path = PurePosixPath(os.path.normpath(inside))
        mounts = [each for each in self._details.get("Mounts") or [] if path.is_relative_to(each["Destination"])]
        mount = max(mounts, key=lambda each: len(each["Destination"]), default=None)
        if not mount or not os.path.isabs(mount.get("Source") or ""):
            return None
        return str(mount["Source"] / path.relative_to(mount["Destination"]))

    def _value(self, value: object) -> object:
        if not isinstance(value, str) or not value.startswith("/"):
            return value
        inside = value.removeprefix(self._root)
        return self.path(inside) or (None if os.path.lexists(self._root + inside) else value)

    def translation(self, inside: Translation) -> Translation:
        options, dropped = dict(inside.options), dict(inside.dropped)
        for name, value in inside.options.items():
            if name not in ("served-model-name", "api-key"):
                options[name] = self._value(value)
            if options[name] is None and name.startswith("ssl-"):
                raise DeployError(f"The server's {name}, {value}, is in its container alone: {WAY_OUT}.")
            if options[name] is None:
                dropped[f"--{name}"] = "its file is in the container alone"
                del options[name]
        return Translation({**options, **self._address(str(options["port"]))}, dropped, inside.later)

    def _address(self, port: str) -> dict[str, str]:
        if self._details["HostConfig"].get("NetworkMode") == "host":
            return {}
        bindings = (self._details["NetworkSettings"].get("Ports") or {}).get(f"{port}/tcp")
        if not bindings:
            raise DeployError(
                f"The server's container does not publish port {port}, so it cannot be measured or checked from "
                f"the host. Publish it, if only on 127.0.0.1, or {WAY_OUT}."
            )
        binding = min(bindings, key=lambda each: ":" in each["HostIp"])
        return {"host": binding["HostIp"] or "0.0.0.0", "port": binding["HostPort"]}

    def environment(self, inside: Mapping[str, str]) -> dict[str, str]:
        paths = {name: self.path(value) for name, value in inside.items() if value.startswith("/")}
        paths["HF_HUB_CACHE"] = self.path(cache_folder(inside, inside.get("HOME") or "/root"))
        env = {**inside, **paths}
        return {name: value for name, value in env.items() if value is not None and not _OF_THE_IMAGE.fullmatch(name)}

    def visible_gpus(self, inside: Mapping[str, str]) -> str | None:
        """Return CUDA_VISIBLE_DEVICES for the host. Inside, the GPUs that were granted count from 0."""
        granted, chosen = self._granted(inside), inside.get("CUDA_VISIBLE_DEVICES")
        if not granted or not chosen:
            return chosen or ",".join(granted) or None
        known = {str(index): gpu for index, gpu in enumerate(granted)}
        return ",".join(known.get(each.strip(), each) for each in chosen.split(","))

    def _granted(self, inside: Mapping[str, str]) -> list[str]:
        """Return nothing for all of them."""
        requests = self._details["HostConfig"].get("DeviceRequests") or []
        names = [name for each in requests for name in each.get("DeviceIDs") or map(str, range(each.get("Count", 0)))]
        names += re.findall(r"nvidia\.com/gpu=(\S+)", " ".join(self._details["Config"].get("CreateCommand") or []))
        names = names or inside.get("NVIDIA_VISIBLE_DEVICES", "").split(",")
        return [name for each in names if re.fullmatch(r"\d+|(GPU|MIG)-.+", name := each.rpartition("=")[2])]
