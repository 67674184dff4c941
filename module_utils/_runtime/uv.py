"""Running uv, and reading its reports. The controller sends it, so a host needs neither pip nor venv."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .._core.errors import DeployError
from .._host.commands import CommandError, run
from . import cpu_build
from .recipe import Recipe
from .sources import Sources

# Pinned, because the patterns below are this version's words.
UV_VERSION = "0.13.15"
# With 502 to 504, a proxy says that it cannot get through either.
NO_ANSWER = re.compile(r"error sending request|gave no answer|server error \(50[234] ")
_ANSWER = re.compile(r"No solution found|HTTP status")
_REFUSAL = re.compile(r"\b40[137] (Unauthorized|Forbidden|Proxy Authentication Required)")
_HAS_OTHER_VERSIONS = "there is no version of"
# Behind a firewall that drops packets, this is how long a deploy waits to find that out.
PROBE_TIMEOUT = 10


class Unreachable(DeployError):
    """No index answers. That differs from one that answers with a refusal, which may be a policy."""


@dataclass(frozen=True)
class Uv:
    program: Path

    def run(
        self, sources: Sources, *words: str | Path, env: dict[str, str] | None = None, timeout: float | None = None
    ) -> str:
        try:
            return run([self.program, *words], env=sources.uv_environment() | (env or {}), timeout=timeout)
        except CommandError as error:
            raise CommandError(sources.redact(str(error))) from None

    def reachable(self, project: str) -> Sources:
        """Return this machine's sources, less those that give no answer: pip skips one, and uv would stop at it."""
        sources = Sources.configured()
        with ThreadPoolExecutor() as pool:
            said = dict(zip(sources.urls, pool.map(lambda url: self._probe(sources.only(url), project), sources.urls)))
        indexes = [url for url in (sources.index, *sources.extra_indexes) if url and _ANSWER.search(said[url])]
        links = [url for url in sources.find_links if _ANSWER.search(said[url])]
        if sources.index in indexes and (refusal := _REFUSAL.search(said[indexes[0]])):
            raise DeployError(
                f"{sources} answers HTTP {refusal[0][:3]}. Check the address, user and password of the index, and of "
                "any proxy, in pip's settings. With no-index = true there, a host is sent the controller's wheels."
            )
        if sources.index in indexes or any(_HAS_OTHER_VERSIONS in report for report in said.values()):
            return replace(sources, index=next(iter(indexes), None), extra_indexes=indexes[1:], find_links=links)
        if sources.index is None:
            raise Unreachable(f"pip is set to no-index, and finds no {project} in its find-links.")
        raise Unreachable(f"The package index {sources} cannot be reached ({said[sources.index]}).")

    def with_torch(self, sources: Sources, recipe: Recipe) -> Sources:
        """PyPI lacks PyTorch's CPU build. Its makers' page for that one project is added where nothing has it."""
        if recipe.device == "cpu" and sources.index:
            torch = {"requirements": f"torch=={cpu_build.TORCH_VERSION}"}
            try:
                self.resolve(sources, torch, "--no-deps", *recipe.platform.uv_options())
            except CommandError:
                return replace(sources, find_links=[*sources.find_links, cpu_build.TORCH_PAGE])
        return sources

    def resolve(self, sources: Sources, lists: Mapping[str, str], *options: str, is_probe: bool = False) -> str:
        """Return a pylock.toml. Nothing is left on the disk."""
        with list_files(lists) as files:
            words = [*files, *options, *sources.uv_options(), "--format=pylock.toml", "--python", sys.executable]
            env = {"UV_CACHE_DIR": f"{files[0]}.cache", **({"UV_HTTP_RETRIES": "0"} if is_probe else {})}
            return self.run(sources, "pip", "compile", *words, env=env, timeout=PROBE_TIMEOUT if is_probe else None)

    def _probe(self, source: Sources, project: str) -> str:
        """Return uv's whole report where the source answers, and otherwise only the last cause."""
        url = source.urls[0]
        if url.startswith("file:") and not os.path.exists(unquote(urlsplit(url).path)):
            return "not there"
        try:
            # No such version exists, so uv reads the project's page and fetches no wheel.
            return self.resolve(source, {"requirements": f"{project}==0.dev0"}, is_probe=True)
        except CommandError as error:
            if NO_ANSWER.search(str(error)):
                return str(error).rpartition("cause: ")[2].replace("status server error (", "").partition(") for")[0]
            if _ANSWER.search(str(error)):
                return str(error)
            raise


@contextlib.contextmanager
def list_files(lists: Mapping[str, str]) -> Iterator[list[str]]:
    """Yield the path of the requirements, and then an option for each other list."""
    # uv splits the value of some options at spaces, which dflash_root may hold.
    with tempfile.TemporaryDirectory(prefix="dflash-") as scratch:
        for name, text in lists.items():
            Path(scratch, f"{name}.txt").write_text(text, encoding="utf-8")
        others = (f"--{name}={scratch}/{name}.txt" for name in lists if name != "requirements")
        yield [f"{scratch}/requirements.txt", *others]
