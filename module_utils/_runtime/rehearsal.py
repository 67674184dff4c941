"""Having the staged vLLM parse the final arguments and load both configs, with the GPUs hidden from it."""

import inspect
import json
import os
import re
from dataclasses import asdict, replace
from pathlib import Path

from .._core.errors import DeployError, did_you_mean
from .._core.files import Json
from .._core.findings import Findings
from .._core.memo import Memo, sha256_of
from .._core.secrets import redact
from .._engines import vllm
from .._gpus.driver import NO_GPUS
from .._host.commands import CommandError
from .._records.release import Launch, Release
from . import rehearsal_script
from .image import runtime_of

# vLLM imports PyTorch once itself and once more for each model, perhaps from a cold network disk.
_TIMEOUT = 900
_LONGEST_QUOTE = 1500


class _Inconclusive(Exception):
    """The rehearsal could not run to its end, which says nothing about the server."""


def rehearse(release: Release, memo: Memo, findings: Findings) -> None:
    launch, runtime = release.launch, runtime_of(release)
    if not runtime.is_present:
        findings.postponed.append("vLLM's own check of its arguments and both configs, once it is installed")
        return
    # dflash_vllm_args may name another drafter than the one that was staged.
    drafter = vllm.normalise(release.options).get(vllm.SPECULATION, {}).get("model")
    configs = [Path(launch.cwd, str(folder), "config.json") for folder in (release.target, drafter) if folder]
    # In check mode the drafter's config may not be written yet.
    load_configs = not memo.read_only or all(os.path.isfile(config) for config in configs)
    script = inspect.getsource(rehearsal_script)
    contents = [sha256_of(config) if os.access(config, os.R_OK) else None for config in configs]
    question = ["rehearsal", script, asdict(replace(launch, followers=None)), runtime.identity(), contents]
    try:
        memo.recall(question, lambda: _perform(release, script, load_configs, memo.read_only))
    except DeployError as error:
        findings.problems.append(str(error))
    except _Inconclusive as reason:
        findings.warnings.append(
            "vLLM's arguments and configs could not be rehearsed, so a mistake in them would show only in the "
            f"cutover, which would then restore the old server. {_quote(str(reason), launch)}"
        )
    else:
        if not load_configs:
            findings.postponed.append("vLLM's own check of both configs, once they are on the host")


def _perform(release: Release, script: str, load_configs: bool, read_only: bool) -> bool:
    launch = release.launch
    request = {"words": launch.argv[1:], "cwd": launch.cwd, "load_configs": load_configs, "read_only": read_only}
    env = {**NO_GPUS, **({"PYTHONDONTWRITEBYTECODE": "1"} if read_only else {})}
    try:
        said = runtime_of(release).run_python(script, json.dumps(request), env=env, timeout=_TIMEOUT)
        verdict: Json = json.loads(said.rpartition(rehearsal_script.MARK)[2].partition("\n")[0])
    except CommandError as error:
        raise _Inconclusive(error) from error
    except ValueError as error:
        raise _Inconclusive("vLLM's Python ended without a verdict.") from error
    if "refused" in verdict:
        raise DeployError(
            f"vLLM would not start. It says: {_quote(verdict['refused'], launch).rstrip('.')}.{_suggestion(verdict)} "
            "Set options in dflash_vllm_args, where null removes one, and the drafter's config in "
            "dflash_drafter_config."
        )
    if "doubt" in verdict:
        raise _Inconclusive(f"With the GPUs hidden, vLLM stopped at {verdict['doubt']}")
    return True


def _suggestion(verdict: Json) -> str:
    unknown = re.match(r"unrecognized arguments: (--[\w-]+)", verdict["refused"])
    return did_you_mean(unknown[1], verdict.get("options", ()), cutoff=0.8) if unknown else ""


def _quote(text: str, launch: Launch) -> str:
    line = " ".join(redact(text, launch.secrets()).split())
    return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]} [...]"
