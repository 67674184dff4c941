"""Running plugin_utils/_calibration with an interpreter that has PyTorch, and reading its result as evidence."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .._core.errors import DeployError
from .._core.files import Json, make_folder, waiting_turn
from .._core.secrets import redact
from .._drafter.spelling import HOLDS_GUESSES
from .._engines.client import Endpoint, RequestError
from .._engines.logs import relevant_lines
from .._gpus.free_memory import gpu_with_most_free, usable_ram
from .._host.accounts import Account
from .._records.container_run import ContainerRun
from .._records.release import Launch

MOST_PROMPTS = 64
MOST_TOKENS = 4096
# Half to search on, and half to confirm on.
_LEAST_TOKENS = 32
# The largest block that is tried may be drafted from an answer's last token.
_LOOKAHEAD = 32
_MARK = '{"calibration"'

# What is being done, how many of its parts are done, and how many there are.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Question:
    """All that decides the result, besides the two models."""

    config: Json
    uncertain: list[str]
    prompts: list[str]
    max_tokens: int
    seconds: float

    def __post_init__(self) -> None:
        if len(set(self.prompts)) > MOST_PROMPTS or self.max_tokens > MOST_TOKENS:
            raise DeployError(
                f"Calibration takes at most {MOST_PROMPTS} prompts and {MOST_TOKENS} tokens of each answer. "
                "A handful of prompts and 128 tokens are enough."
            )
        if len(set(self.prompts)) * (self.max_tokens - 1) < _LEAST_TOKENS:
            raise DeployError("The answers would be too short to measure anything. Give more prompts, or more tokens.")
        if self.config.get("quantization_config") or self.config["dflash_config"].get("attention_sink_bias"):
            raise DeployError("A drafter that is quantised or has attention sinks cannot be calibrated.")

    @property
    def must_slide(self) -> bool:
        is_guess = "use_sliding_window" in self.config.get(HOLDS_GUESSES, ())
        return bool(self.config.get("use_sliding_window")) and not is_guess


@dataclass(frozen=True)
class Calibrator:
    python: str
    # The folder that holds the package _calibration.
    library: Path
    cache: Path
    server: Endpoint | None
    progress: Progress
    # The server's user, where that is not us. The interpreter may be theirs to change.
    account: Account | None = None
    # Given a GPU or "", it returns the container that `python` lies in.
    container_on: Callable[[str], ContainerRun] | None = None

    @property
    def _scratch(self) -> Path:
        return self.cache / f"user-{self.account.uid}" if self.account else self.cache

    def measure(self, question: Question, drafter_files: Mapping[str, str], target: str) -> Json:
        make_folder(self._scratch)
        if self.account:
            os.chown(self._scratch, self.account.uid, self.account.gid)
        # Two at once would each count on the same spare memory.
        with waiting_turn(self.cache / "lock"):
            deadline, length = time.monotonic() + question.seconds, question.max_tokens + _LOOKAHEAD
            # A repeat would put the same text on both sides of the confirmation.
            prompts = list(dict.fromkeys(question.prompts))
            job = {
                **vars(question),
                "prompts": prompts,
                "must_slide": question.must_slide,
                "target": target,
                "drafter_files": drafter_files,
                "answer_tokens": length,
                "replies": self._replies(self.server, prompts, length, deadline) if self.server else None,
                "cache": str(self._scratch),
            }
            gpu, gpu_bytes = gpu_with_most_free()
            if gpu:
                # The card may fill up meanwhile, or admit only one process.
                with contextlib.suppress(_Crash):
                    return self._run(job, deadline, gpu, gpu_bytes)
            return self._run(job, deadline, "", 0)

    def _replies(self, server: Endpoint, prompts: Sequence[str], length: int, deadline: float) -> list[Json]:
        """One at a time, so that the server's clients hardly notice."""
        replies: list[Json] = []
        try:
            server = server.check_generates()
            for prompt in prompts:
                if time.monotonic() > deadline:
                    raise DeployError("Asking the server takes longer than the time budget. Raise that, or ask less.")
                self.progress("Asking the server", len(replies), len(prompts))
                replies.append(server.answer(prompt, length, return_token_ids=True))
        except RequestError as error:
            said = redact(str(error), [server.api_key or ""])
            raise DeployError(f"The server on {server} did not answer calibration's prompts. {said}") from None
        return replies

    def _run(self, job: Json, deadline: float, gpu: str, gpu_bytes: int) -> Json:
        limits = {"seconds": deadline - time.monotonic(), "spare_bytes": usable_ram(), "spare_gpu_bytes": gpu_bytes}
        env = {
            # CUDA reads this only once, and any import may be what starts it.
            "CUDA_VISIBLE_DEVICES": gpu,
            "PYTHONPATH": str(self.library),
            "HF_HUB_OFFLINE": "1",
            # Threads that spin while they wait would take the processor from a live server.
            "OMP_WAIT_POLICY": "PASSIVE",
        }
        event: Json = {}
        with (
            tempfile.TemporaryFile("w+") as question,
            tempfile.TemporaryFile("w+", errors="replace") as errors,
            self._command(env, gpu) as command,
        ):
            json.dump({**job, **limits}, question)
            question.seek(0)
            with subprocess.Popen(
                command.argv,
                env=command.env,
                cwd="/",
                stdin=question,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                preexec_fn=command.account.assume,
            ) as worker:
                try:
                    for line in (each for each in worker.stdout or () if each.startswith(_MARK)):
                        if "step" in (event := json.loads(line)["calibration"]):
                            self.progress(event["step"], event["done"], event["total"])
                    status = worker.wait()
                finally:
                    worker.kill()
            errors.seek(0)
            return self._result(event, status, errors.read())

    def _command(self, env: dict[str, str], gpu: str) -> contextlib.AbstractContextManager[Launch]:
        argv, home = [self.python, "-m", "_calibration"], {"HOME": str(self._scratch)}
        if self.container_on:
            container = self.container_on(gpu)
            launch = replace(container.launch, cwd=home["HOME"], env={**container.launch.env, **home, **env})
            reads = [*container.reads, str(self.library / "_calibration")]
            return replace(container, launch=launch, reads=reads).tool(argv, "--interactive")
        inherited = {**self.account.bare_environment(), **home} if self.account else os.environ
        return contextlib.nullcontext(
            Launch(self.python, argv, {**inherited, **env}, "/", self.account or Account.ours())
        )

    def _result(self, event: Json, status: int, errors: str) -> Json:
        if "result" in event:
            return dict(event["result"])
        if "lacking" in event:
            raise LacksLibrary(
                f"Calibration needs PyTorch and transformers, and {self.python} has no {event['lacking']}."
            )
        if "refusal" in event:
            raise DeployError(event["refusal"])
        said = "".join(f"\n  {line}" for line in relevant_lines(errors)) or " It may have run out of memory."
        raise _Crash(f"Calibration ended with status {status}.{said}")


class LacksLibrary(DeployError):
    pass


class _Crash(DeployError):
    pass
