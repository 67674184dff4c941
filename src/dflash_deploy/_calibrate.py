"""`dflash-deploy calibrate`: as `config`, with the guesses measured."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import rich.progress
from rich.console import Console

from ansible_collections.dflash.deploy.plugins.module_utils._adoption.running import running_servers
from ansible_collections.dflash.deploy.plugins.module_utils._core.benchmark import text_of
from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import Json
from ansible_collections.dflash.deploy.plugins.module_utils._core.secrets import redact
from ansible_collections.dflash.deploy.plugins.module_utils._core.settings import PROBE_PROMPTS
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.evidence import Rebuilt
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.measured import in_words
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint, RequestError
from ansible_collections.dflash.deploy.plugins.module_utils._models.hub_cache import repo_of
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Drafter, Target
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.calibration import (
    Calibrator,
    LacksLibrary,
    Progress,
    Question,
)
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller import paths
from ansible_collections.dflash.deploy.plugins.plugin_utils._controller.prompts import read_prompts

from ._config import rebuilt_from, show


def run(arguments: argparse.Namespace) -> None:
    prompts = list(map(text_of, read_prompts(arguments.prompts))) if arguments.prompts else PROBE_PROMPTS

    def measure(rebuilt: Rebuilt) -> Json:
        if rebuilt.is_kept:
            raise DeployError("A vendor's drafter cannot be calibrated. Its own config is kept, so deploy it as it is.")
        question = Question(rebuilt.config, rebuilt.uncertain, prompts, arguments.max_tokens, arguments.time_budget)
        target, files = Target.at(arguments.target), Drafter.at(arguments.drafter).files()
        target.weights_mib()
        server = _named_server(arguments.server) if arguments.server else _local_server(target.path)
        if server:
            print(f"The answers come from the server on {server}.", file=sys.stderr)
        with _progress() as progress:
            calibrator = Calibrator(
                str(arguments.python), paths.CALIBRATION.parent, paths.cache() / "calibration", server, progress
            )
            return calibrator.measure(question, {name: str(path) for name, path in files.items()}, str(target.path))

    try:
        rebuilt = rebuilt_from(arguments, measure)
    except LacksLibrary as error:
        raise DeployError(
            f"{error} Run `make setup-all`, install the extra [calibrate], or name a vLLM's interpreter with --python."
        ) from None
    result = rebuilt.calibration
    assert result is not None
    show(rebuilt, arguments.json, acceptance_length=result["acceptance_length"], calibration=result)
    if not arguments.json:
        print("", *in_words(result), sep="\n", file=sys.stderr)


def _named_server(url: str) -> Endpoint:
    key = os.environ.get("DFLASH_API_KEY")
    try:
        parts = urlsplit(url if "//" in url else f"http://{url}")
        if parts.scheme != "http" or not parts.hostname:
            raise ValueError
        server = Endpoint(parts.hostname, parts.port or 80, "", key)
        return replace(server, model=server.document("/v1/models")["data"][0]["id"])
    except ValueError:
        raise DeployError("--server must be like http://HOST:PORT. Reach any other through an ssh tunnel.") from None
    except (RequestError, LookupError, TypeError) as error:
        said = redact(str(error), [key or ""])
        raise DeployError(f"--server lists no model: {said} If it needs a key, set DFLASH_API_KEY.") from None


def _local_server(target: Path) -> Endpoint | None:
    """Return a server of this machine that runs the very same model."""
    for server in running_servers():
        with contextlib.suppress(DeployError, OSError):
            model = str(server.translation.options.get("model"))
            if model == repo_of(target) or (os.path.isabs(model) and target.samefile(model)):
                return server.endpoint.check_generates()
    return None


@contextlib.contextmanager
def _progress() -> Iterator[Progress]:
    """A bar on a terminal, and else a line for each step."""
    console = Console(stderr=True)
    columns = (rich.progress.TimeElapsedColumn(), rich.progress.BarColumn(20), "{task.description}")
    with rich.progress.Progress(*columns, console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task("")

        def report(step: str, done: int, total: int) -> None:
            if not console.is_interactive and step != bar.tasks[0].description:
                print(step, file=sys.stderr)
            bar.update(task, description=step, completed=done, total=total)

        yield report
