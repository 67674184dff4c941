"""Rehearsals with real vLLMs: the CPU build, and the makers' wheel on its CUDA platform, over a stand-in driver."""

import inspect
import json
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from ansible_collections.dflash.deploy.plugins.module_utils._core.arguments import Staged
from ansible_collections.dflash.deploy.plugins.module_utils._core.findings import Findings
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo
from ansible_collections.dflash.deploy.plugins.module_utils._cutover import early_start
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.module_utils._engines import early_start_script
from ansible_collections.dflash.deploy.plugins.module_utils._engines.sglang_flags import (
    LATER_NAMES,
    VLLM_NAMES,
    VLLM_VALUES,
)
from ansible_collections.dflash.deploy.plugins.module_utils._gpus.driver import (
    CUDA_OF_VLLM,
    TORCH_RECORD,
    cuda_of_torch,
)
from ansible_collections.dflash.deploy.plugins.module_utils._host.accounts import Account
from ansible_collections.dflash.deploy.plugins.module_utils._host.ports import listening_addresses
from ansible_collections.dflash.deploy.plugins.module_utils._host.processes import Process, with_descendants
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Target
from ansible_collections.dflash.deploy.plugins.module_utils._planning.plan import Placement, plan_release
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._records.survey import Survey
from ansible_collections.dflash.deploy.plugins.module_utils._runtime import kernels, rehearsal_script, sources
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.rehearsal import rehearse
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.runtime import Runtime
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.uv import Uv
from ansible_collections.dflash.deploy.plugins.module_utils._services import launcher
from tests.support import engines
from tests.support.models import drafter_shapes, listing, write_target
from tests.support.steps import settings_from

pytestmark = pytest.mark.skipif(bool(engines.why_no_private_network()), reason=str(engines.why_no_private_network()))

SHAPE = {"hidden_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 128}
QWEN3 = {**SHAPE, "architectures": ["Qwen3ForCausalLM"], "dtype": "bfloat16"}
# A reasoning parser looks its markers up.
MARKERS = {word: number for number, word in enumerate(["<think>", "</think>", "<tool_call>", "</tool_call>"])}
FLAGS = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
TOKENIZER = {
    "version": "1.0",
    "added_tokens": [{"id": number, "content": word, **FLAGS} for word, number in MARKERS.items()],
    "model": {"type": "BPE", "vocab": MARKERS, "merges": []},
}
TYPICAL = {
    "tensor-parallel-size": 2,
    "gpu-memory-utilization": 0.9,
    "max-model-len": 4096,
    "max-num-seqs": 32,
    "max-num-batched-tokens": 8192,
    "dtype": "bfloat16",
    "kv-cache-dtype": "fp8",
    "enable-auto-tool-choice": True,
    "tool-call-parser": "qwen3_coder",
    "reasoning-parser": "qwen3",
    "enable-lora": True,
    "lora-modules": ["sql=/srv/adapters/sql"],
    "max-lora-rank": 16,
    "max-loras": 2,
}
VOCABULARY = """
import json
from vllm.entrypoints.common.cli_args import make_arg_parser
from vllm.model_executor.layers.quantization import QUANTIZATION_METHODS
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

actions = make_arg_parser(FlexibleArgumentParser())._option_string_actions
known = {flag[2:]: action.choices and list(map(str, action.choices)) for flag, action in actions.items()}
known["tool-call-parser"] = ToolParserManager.list_registered()
known["reasoning-parser"] = ReasoningParserManager.list_registered()
known["quantization"] = QUANTIZATION_METHODS
print(json.dumps(known))
"""


class Build:
    def __init__(self, runtime, folder, args, env):
        self.runtime, self.args, self.env = runtime, args, env
        # Shared, because vLLM remembers there what it has learnt about each architecture.
        self.home = folder

    def release(self, folder, args=None, family=QWEN3, target=None, drafter=None):
        """Plan a release as a deploy does, with a rebuilt config. The last two are then laid over the configs."""
        model = write_target(folder / "target", **family)
        (model / "tokenizer.json").write_text(json.dumps(TOKENIZER))
        (model / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
        shapes = drafter_shapes(hidden=1024, heads=8, kv_heads=4, head=128)
        config = rebuild(listing(shapes), Target(model).facts(), Sources()).config
        write_target(model, **{**family, **(target or {})})
        (folder / "drafter").mkdir()
        (folder / "drafter/config.json").write_text(json.dumps({**config, **(drafter or {})}))
        command = str(self.runtime.command)
        staged = Staged(str(model), "acme/model", str(folder / "drafter"), 15, command, self.runtime.version)
        settings = settings_from(vllm_args={**self.args, **(args or {})}, vllm_env=self.env, api_key="sesame-sesame")
        placement = Placement("systemd", Account.ours(), str(self.home), Runtime(Path(staged.vllm_command)).launch)
        return plan_release(Survey(None, []), staged, placement, *settings).release

    def rehearse(self, release):
        findings = Findings()
        with engines.private_network():
            rehearse(release, Memo(self.home / "memo"), findings)
        return findings


@pytest.fixture(scope="module")
def cpu(tmp_path_factory):
    return Build(engines.vllm_runtime(), tmp_path_factory.mktemp("home"), engines.VLLM_ARGS, engines.VLLM_ENV)


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("the stand-in driver needs Linux and gcc")
    driver = engines.standin_driver(tmp_path_factory.mktemp("driver"))
    env = {"LD_LIBRARY_PATH": str(driver), "HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
    return Build(engines.gpu_runtime(), tmp_path_factory.mktemp("home"), TYPICAL, env)


@pytest.fixture(
    params=[
        pytest.param("cpu", marks=[pytest.mark.vllm, pytest.mark.slow]),
        pytest.param("gpu", marks=pytest.mark.gpu_wheel),
    ]
)
def build(request):
    return request.getfixturevalue(request.param)


def test_a_typical_launch_passes(build, tmp_path):
    release = build.release(tmp_path)
    assert {"--per-request-spec-decode-metrics", "--shutdown-timeout", "--speculative-config"} <= set(
        release.launch.argv
    )
    assert build.rehearse(release) == Findings()
    # Without these, a start would spend a subprocess and all its imports on each architecture.
    known = sorted(path.stem.rpartition("-")[2] for path in build.home.glob(".cache/vllm/modelinfos/*.json"))
    assert known == ["DFlashQwen3ForCausalLM", "Qwen3ForCausalLM"]


def test_it_can_be_held_after_its_imports(build, tmp_path):
    launch = build.release(tmp_path).launch
    ours, theirs = socket.socketpair()
    command = [build.runtime.python, early_start_script.__file__, *launch.argv]
    with engines.private_network(), ours, theirs:
        held = subprocess.Popen(command, env=launch.env, stdin=theirs)
        ours.settimeout(600)
        assert ours.recv(1)
        process = Process.find(held.pid)
        mib = int(process.status("VmRSS")[0]) >> 10
        print(f"It holds {mib} MiB.")
        assert ("libtorch" in (process.folder / "maps").read_text(), mib < early_start._HELD_MIB) == (True, True)
        assert (with_descendants([process]), listening_addresses(process)) == ({process}, [])
    assert held.wait(10) == 0


@pytest.mark.gpu_wheel
def test_it_would_install_prebuilt_kernels_into_itself_with_our_uv(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", gpu.env["LD_LIBRARY_PATH"])
    monkeypatch.setattr(kernels, "_ROOM_GIB", 0)
    uv = Uv(Path(find_uv_bin()))
    with engines.private_network():
        said = kernels.download_kernels(gpu.runtime.command, uv, sources.Sources(), tmp_path, "--dry-run")
    ours = re.findall(rf"{uv.program} pip install --python {gpu.runtime.python} .* (flashinfer-[a-z-]+)==", said)
    assert ours == ["flashinfer-cubin", "flashinfer-jit-cache"], said


def test_vllm_reads_several_keys_from_the_launchers_file(build, tmp_path):
    keys = ["new: 'a' #\\", "007", "true"]
    release = build.release(tmp_path).with_key("\n".join(keys))
    launch = launcher.with_key_file(Instance(Layout(tmp_path), "default"), release).launch
    library = inspect.getsource(rehearsal_script).partition("if __name__")[0]
    script = f"{library}print(json.dumps(_parse(sys.argv[1:]).api_key))"
    said = Runtime.of(launch).run_python(script, *launch.argv[1:], env={}, timeout=600)
    assert json.loads(said.splitlines()[-1]) == keys


MISTAKES = {
    "option": (
        {"args": {"max-modle-len": 9}},
        "unrecognized arguments: --max-modle-len 9. Did you mean --max-model-len?",
    ),
    "choice": ({"args": {"dtype": "sesame-sesame"}}, "invalid choice: '********'"),
    "range": ({"args": {"gpu-memory-utilization": 90}}, "less than or equal to 1"),
    "tool parser": ({"args": {"enable-auto-tool-choice": True, "tool-call-parser": "qwen25"}}, "parser: qwen25"),
    "reasoning parser": ({"args": {"reasoning-parser": "deepseek-r1"}}, "invalid reasoning parser: deepseek-r1"),
    "context": ({"args": {"max-model-len": 8192}}, "max_model_len (8192) is greater than"),
    "split": ({"args": {"tensor-parallel-size": 3}}, "must be divisible by tensor parallel size (3)"),
    "target": ({"target": {"architectures": ["Unheard"], "model_type": "unheard"}}, "unheard"),
    "drafter": ({"drafter": {"layer_types": ["full_attention"]}}, "layer_types"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_one_problem_in_vllms_words(build, tmp_path, mistake):
    change, words = MISTAKES[mistake]
    findings = build.rehearse(build.release(tmp_path, **change))
    assert (len(findings.problems), findings.warnings) == (1, [])
    assert words in findings.problems[0]


@pytest.mark.gpu_wheel
def test_a_hybrid_target_with_a_sliding_drafter_passes(gpu, tmp_path):
    text = {**SHAPE, "model_type": "qwen3_5_text", "num_hidden_layers": 12, "vocab_size": 248320}
    text.update(max_position_embeddings=4096, rms_norm_eps=1e-6, rope_parameters={"rope_theta": 1e7})
    target = {"model_type": "qwen3_5", "architectures": ["Qwen3_5ForConditionalGeneration"], "text_config": text}
    drafter = {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 2048,
        "use_sliding_window": True,
    }
    assert gpu.rehearse(gpu.release(tmp_path, family=target, drafter=drafter)) == Findings()


@pytest.mark.gpu_wheel
def test_every_name_that_sglangs_flags_become_is_one_of_vllms(gpu, tmp_path):
    with engines.private_network():
        said = subprocess.check_output(
            [gpu.runtime.python, "-c", VOCABULARY], env=gpu.release(tmp_path).launch.env, text=True
        )
    known = json.loads(said.splitlines()[-1])
    # That one becomes no option at all, since vLLM does it without being told.
    assert {*VLLM_NAMES.values(), *LATER_NAMES.values(), *VLLM_VALUES} - set(known) == {"enable-multimodal"}
    # An option with no list of choices takes any text.
    listed = {option: values for option, values in VLLM_VALUES.items() if known.get(option)}
    assert {"tool-call-parser", "reasoning-parser"} <= set(listed)
    assert [
        (option, value) for option in listed for value in listed[option].values() if value not in known[option]
    ] == []


@pytest.mark.gpu_wheel
def test_a_plan_knows_the_pinned_wheels_cuda_version(gpu):
    assert cuda_of_torch(Runtime(gpu.runtime.command).package_file(TORCH_RECORD)) == CUDA_OF_VLLM[gpu.runtime.version]
