"""How a rehearsal's outcome is reported and remembered. tests/engines/test_rehearsal.py has the real vLLM."""

import json
import sys
from dataclasses import replace

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo
from ansible_collections.dflash.deploy.plugins.module_utils._engines.client import Endpoint
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._records.release import Footprint, Launch, Profile, Release
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.rehearsal import rehearse
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.runtime import Runtime

ENTRY = "\nimport sys\nfrom vllm.entrypoints.cli.main import main\nsys.exit(main())\n"
# One module that answers to every name which a rehearsal imports.
INTERNALS = """
import argparse, json, os, pathlib, sys, types

FlexibleArgumentParser = argparse.ArgumentParser
UsageContext = types.SimpleNamespace(OPENAI_API_SERVER=None)
current_platform = types.SimpleNamespace(is_cpu=lambda: False)
with open("imports", "a") as log:
    print(repr(os.environ["CUDA_VISIBLE_DEVICES"]), file=log)

class ServeSubcommand:
    def subparser_init(self, subparsers):
        parser = subparsers.add_parser("serve")
        parser.add_argument("model_tag")
        parser.add_argument("--speculative-config", type=json.loads)
        parser.add_argument("--max-model-len", type=int)
        unset = "tool_parser_plugin reasoning_parser_plugin reasoning_parser data_parallel_backend"
        parser.set_defaults(**dict.fromkeys(unset.split()), distributed_executor_backend=None)
        parser.set_defaults(structured_outputs_config=types.SimpleNamespace(reasoning_parser=None))
        return parser

    def validate(self, arguments):
        pass

def validate_api_server_args(arguments):
    pass

class AsyncEngineArgs:
    @classmethod
    def from_cli_args(cls, arguments):
        cls.drafter = pathlib.Path(arguments.speculative_config["model"])
        return cls()

    def create_engine_config(self, usage_context):
        if objection := json.loads((self.drafter / "config.json").read_text()).get("objection"):
            raise ValueError(objection)

NAMES = "entrypoints entrypoints.cli entrypoints.cli.serve entrypoints.launchers.launcher utils.argparse_utils"
for name in [*NAMES.split(), "engine.arg_utils", "platforms", "usage.usage_lib"]:
    sys.modules[f"vllm.{name}"] = sys.modules[__name__]
"""


class Stage:
    def __init__(self, folder):
        self.folder = folder
        self.write("site/vllm/__init__.py", INTERNALS)
        self.write("bin/vllm", f"#!{sys.executable}{ENTRY}")
        self.write("target/config.json", "{}")
        self.write("drafter/config.json", "{}")
        program = str(folder / "bin/vllm")
        argv = [program, "serve", "target", "--speculative-config", json.dumps({"model": "drafter"})]
        env = {"PYTHONPATH": str(folder / "site"), "CUDA_VISIBLE_DEVICES": "0", "HF_TOKEN": "hf_sesame123"}
        self.launch = Launch(program, argv, env, str(folder), Account.ours())

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def rehearse(self, *words, check_mode=False):
        findings = Findings()
        launch = replace(self.launch, argv=[*self.launch.argv, *words])
        release = Release(
            "new", "vllm", "systemd", launch, Endpoint("127.0.0.1", 8000, "chat"), Profile({}, {}, []), Footprint([])
        )
        release = release.as_deployed("target", ["--speculative-config", '{"model": "drafter"}'])
        rehearse(release, Memo(self.folder / "memo", check_mode), findings)
        return findings

    def imports(self):
        return (self.folder / "imports").read_text().split()


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


def test_a_pass_is_remembered_until_an_input_changes_and_no_gpu_is_visible(stage):
    assert stage.rehearse() == stage.rehearse() == Findings()
    assert stage.imports() == ["''"]
    stage.rehearse("--max-model-len", "9")
    for name, text in [("target/config.json", "{ }"), ("drafter/config.json", "{ }")]:
        stage.write(name, text)
        stage.rehearse()
    stage.write("bin/vllm", f"#!{sys.executable}{ENTRY}\n")
    stage.rehearse()
    assert len(stage.imports()) == 5


def test_a_refusal_is_quoted_without_secrets_and_not_remembered(stage):
    stage.write("drafter/config.json", json.dumps({"objection": "hf_sesame123 is no layer type"}))
    for _ in range(2):
        (problem,) = stage.rehearse().problems
        assert "It says: ******** is no layer type." in problem
    assert len(stage.imports()) == 2


def test_a_misspelt_option_gets_a_suggestion(stage):
    (problem,) = stage.rehearse("--max-modle-len", "9").problems
    assert "unrecognized arguments: --max-modle-len 9. Did you mean --max-model-len?" in problem


@pytest.mark.parametrize(
    ("name", "text", "reason"),
    [
        ("bin/vllm", '#!/bin/sh\nexec docker run vllm "$@"\n', "a wrapper"),
        ("site/vllm/__init__.py", "", "No module named 'vllm.entrypoints'"),
        ("site/vllm/__init__.py", "import os; os._exit(7)", "exited with status 7"),
        ("site/vllm/__init__.py", INTERNALS.replace("validate(self, arguments)", "validate(self)"), "TypeError"),
        ("drafter/config.json", json.dumps({"objection": "No CUDA GPUs are available"}), "GPUs hidden"),
    ],
    ids=["wrapper", "moved module", "crash", "changed signature", "hidden GPUs"],
)
def test_what_may_be_the_rehearsals_own_fault_is_only_a_warning(stage, name, text, reason):
    stage.write(name, text)
    findings = stage.rehearse()
    assert findings.problems == []
    assert "could not be rehearsed" in findings.warnings[0]
    assert reason in findings.warnings[0]


def test_a_plan_checks_what_is_there_and_postpones_the_rest(stage):
    (stage.folder / "drafter/config.json").unlink()
    assert "invalid int value" in stage.rehearse("--max-model-len", "long", check_mode=True).problems[0]
    assert "once they are on the host" in stage.rehearse(check_mode=True).postponed[0]
    assert [*stage.folder.glob("memo"), *stage.folder.rglob("__pycache__")] == []
    (stage.folder / "bin/vllm").unlink()
    assert "once it is installed" in stage.rehearse(check_mode=True).postponed[0]


@pytest.mark.parametrize(
    "first_lines",
    [
        "#!/usr/bin/env python",
        "#!/bin/sh\n'''exec' '{folder}/python' \"$0\" \"$@\"\n' '''",
        "#!/bin/sh\n'''exec' \"$(dirname -- \"$(realpath -- \"$0\")\")\"/'python' \"$0\" \"$@\"\n' '''",
    ],
)
def test_the_interpreter_is_read_from_each_installers_script(tmp_path, first_lines):
    folder = tmp_path / "my env"
    folder.mkdir()
    (folder / "python").symlink_to(sys.executable)
    (folder / "vllm").write_text(first_lines.format(folder=folder) + ENTRY)
    runtime = Runtime(folder / "vllm", {"PATH": str(folder)})
    assert runtime.run_python("import sys; print(sys.executable)", env={}, timeout=60) == f"{folder}/python\n"
