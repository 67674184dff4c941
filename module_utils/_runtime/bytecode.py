"""Compiling the operator's own vLLM before the stop. Without .pyc files its imports take twice as long."""

from __future__ import annotations

import contextlib
import json
import os

from .._core.memo import Memo
from .._host.commands import CommandError
from .._records.release import Release
from .runtime import Runtime

_PREFIX = "PYTHONPYCACHEPREFIX"
_IN_HOME = ".cache/dflash-bytecode"
_TIMEOUT = 1800
# The rehearsal compiles whatever else the API server imports.
_FOLDERS = """
import importlib.util, json, os, pathlib, sys
sys.path[:] = filter(None, sys.path)
specs = filter(None, map(importlib.util.find_spec, ["vllm", "torch", "transformers", "triton", "flashinfer"]))
folders = [folder for spec in specs for folder in spec.submodule_search_locations or ()]
"""
_SURVEY = f"""{_FOLDERS}
files = [file for folder in folders for file in pathlib.Path(folder).rglob("*.py")]
missing = sum(not os.path.exists(importlib.util.cache_from_source(file)) for file in files)
print(json.dumps([missing / max(len(files), 1), all(os.access(folder, os.W_OK) for folder in folders)]))
"""
_COMPILE = f"""{_FOLDERS}
import compileall
os.nice(19)
for folder in folders:
    compileall.compile_dir(folder, quiet=2, workers=0)
"""
# A wheel may ship a few files that are not meant to be compiled.
_USUALLY_MISSING = 0.05


def kept_bytecode(old: Release | None, program: str) -> dict[str, str]:
    """A server that was given a folder for it keeps that, or the next deploy would restart it."""
    folder = old.launch.env.get(_PREFIX, "") if old and old.launch.program == program else ""
    return {_PREFIX: folder} if folder.endswith(_IN_HOME) else {}


def compile_bytecode(runtime: Runtime, memo: Memo) -> dict[str, str]:
    """Compile as the server's user, and return the variables with which the server finds the result."""
    if runtime.interpreter is None or runtime.env.get("PYTHONDONTWRITEBYTECODE") or "HOME" not in runtime.env:
        return {}

    def survey() -> list[float]:
        said = runtime.run_python(_SURVEY, env={"PYTHONDONTWRITEBYTECODE": "1"}, timeout=_TIMEOUT)
        return list(json.loads(said.splitlines()[-1]))

    # Whatever goes wrong here costs only time.
    with contextlib.suppress(CommandError, ValueError, IndexError):
        share_missing, is_writable = memo.recall(["bytecode", *runtime.identity()], survey)
        if share_missing > _USUALLY_MISSING:
            elsewhere = os.path.join(runtime.env["HOME"], _IN_HOME)
            env = {} if is_writable or _PREFIX in runtime.env else {_PREFIX: elsewhere}
            with contextlib.suppress(CommandError):
                if not memo.read_only:
                    question = ["compiled", *runtime.identity()]
                    memo.recall(question, lambda: runtime.run_python(_COMPILE, env=env, timeout=_TIMEOUT))
            return env
    return {}
