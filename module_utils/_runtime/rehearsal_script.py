"""What vLLM's own interpreter runs in a rehearsal: the first steps of `vllm serve`, up to opening the port.

It travels as source text, so it can import nothing of ours.
"""

import argparse
import contextlib
import io
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from typing import Any

MARK = "dflash-rehearsal: "
_CACHES = ("VLLM_CACHE_ROOT", "HF_MODULES_CACHE", "TRITON_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE")
# An objection with one of these words may come from our hiding the GPUs.
_ABOUT_HARDWARE = re.compile(
    r"\b(gpus?|nvml|triton|devices?|platforms?|inspected|cuda.(visible.devices|error|driver|is))\b", re.IGNORECASE
)


class Refusal(Exception):
    """The server would fail in the same way."""


def _words(error: BaseException) -> str:
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        # Its own text quotes a shortened copy of the input, in which a secret could not be recognised.
        found = ((".".join(map(str, each["loc"])), each["msg"]) for each in error.errors())
        return "; ".join(f"{field}: {text}" if field else text.removeprefix("Value error, ") for field, text in found)
    return str(error.args[0] if isinstance(error, KeyError) and error.args else error) or type(error).__name__


def _raised_here(error: BaseException) -> bool:
    """A call that fails before it enters vLLM means that its internals have moved."""
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return step is None or step.tb_frame.f_globals is globals()


@contextlib.contextmanager
def _refusing(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        if _raised_here(error):
            raise
        raise Refusal(_words(error)) from error


def _parse(words: list[str]) -> argparse.Namespace:
    command = import_module("vllm.entrypoints.cli.serve").ServeSubcommand()
    parser = import_module("vllm.utils.argparse_utils").FlexibleArgumentParser(prog="vllm")
    options = command.subparser_init(parser.add_subparsers(dest="subparser"))._option_string_actions
    sys.argv = ["vllm", *words]
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint), _refusing(ValueError):
            arguments: argparse.Namespace = parser.parse_args(words)
    except SystemExit as error:
        said = complaint.getvalue().partition(": error: ")[2].strip()
        raise Refusal(said or "it exits once it has read its arguments", sorted(options)) from error
    arguments.model = arguments.model_tag or arguments.model
    with _refusing(TypeError, ValueError):
        command.validate(arguments)
    return arguments


def _check_parsers(arguments: argparse.Namespace) -> None:
    if arguments.tool_parser_plugin:
        import_module("vllm.tool_parsers").ToolParserManager.import_tool_parser(arguments.tool_parser_plugin)
    if plugin := arguments.reasoning_parser_plugin:
        import_module("vllm.reasoning").ReasoningParserManager.import_reasoning_parser(plugin)
    # vLLM checks only this spelling early. With the other it fails once the weights are loaded.
    outputs = arguments.structured_outputs_config
    outputs.reasoning_parser = arguments.reasoning_parser or outputs.reasoning_parser
    validate = import_module("vllm.entrypoints.launchers.launcher").validate_api_server_args
    with _refusing(KeyError, ValueError):
        validate(arguments)


def _load_configs(arguments: argparse.Namespace) -> None:
    on_cpu = import_module("vllm.platforms").current_platform.is_cpu()
    usage = import_module("vllm.usage.usage_lib").UsageContext.OPENAI_API_SERVER
    if not on_cpu and arguments.data_parallel_backend != "ray":
        # Left to choose, vLLM would count the GPUs, and find none.
        arguments.distributed_executor_backend = arguments.distributed_executor_backend or "mp"
    try:
        engine = import_module("vllm.engine.arg_utils").AsyncEngineArgs.from_cli_args(arguments)
        engine.create_engine_config(usage_context=usage)
    except Exception as error:
        rejected = isinstance(error, (ValueError, AssertionError, NotImplementedError))
        if not (rejected or type(error).__name__.startswith("StrictDataclass")):
            raise
        # The last step fits the whole config to the hardware.
        if not on_cpu and getattr(error, "title", None) == "VllmConfig":
            _check_split(engine)
            raise
        if not on_cpu and _ABOUT_HARDWARE.search(_words(error)):
            raise
        raise Refusal(_words(error)) from error


def _check_split(engine: Any) -> None:
    """Repeat the part of the last step that needs no hardware."""
    split = import_module("vllm.config").ParallelConfig(
        tensor_parallel_size=engine.tensor_parallel_size,
        pipeline_parallel_size=engine.pipeline_parallel_size,
        distributed_executor_backend="mp",
    )
    model = engine.create_model_config()
    with _refusing(ValueError, NotImplementedError):
        model.verify_with_parallel_config(split)


def _verdict(words: list[str], load_configs: bool) -> dict[str, object]:
    doubts = []
    try:
        arguments = _parse(words)
        for step in (_check_parsers, _load_configs) if load_configs else (_check_parsers,):
            try:
                step(arguments)
            except Refusal:
                raise
            except Exception as error:
                doubts.append(error)
    except Refusal as refusal:
        return dict(zip(("refused", "options"), refusal.args))
    except Exception as error:
        doubts.append(error)
    return {"doubt": f"{type(doubts[0]).__name__}: {_words(doubts[0])}"} if doubts else {}


def main() -> None:
    request = json.loads(sys.argv[1])
    # As for the vllm command itself, a folder named vllm in the working folder must not be imported.
    sys.path[:] = filter(None, sys.path)
    with contextlib.suppress(OSError):
        os.chdir(request["cwd"])
    with tempfile.TemporaryDirectory(prefix="dflash-") as scratch:
        if request["read_only"]:
            os.environ.update(dict.fromkeys(_CACHES, scratch))
        verdict = _verdict(request["words"], request["load_configs"])
    print(f"\n{MARK}{json.dumps(verdict)}", flush=True)
    # A thread that vLLM has left behind would hold up an orderly exit.
    os._exit(0)


if __name__ == "__main__":
    main()
