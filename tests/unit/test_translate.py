"""`dflash-deploy translate`, and the same translation as the survey makes it."""

import argparse
import json
import shlex
from pathlib import Path

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._engines.options import to_words
from ansible_collections.dflash.deploy.plugins.module_utils._engines.recognise import recognise
from dflash_deploy import _translate
from tests.support.cli import cli
from tests.support.shared import SHARED, cases

PASTED = "python3 -m sglang.launch_server --model-path acme/m --tp 2 --api-key s3cret --mem-frac 0.8"


def translate(flags, cwd="/nonexistent"):
    return recognise(["python", "-m", "sglang.launch_server", *shlex.split(flags)]).translate(Path(cwd))


@pytest.mark.parametrize("path", [*cases("facts/sglang-launches/*.json"), *SHARED.glob("cases/*-ssm-dtype.json")])
def test_real_launches(path, tmp_path):
    case = json.loads(path.read_text())
    cwd, expected = case.get("cwd", "/nowhere"), case["expect_vllm"]
    for name, text in case.get("files", {}).items():
        (tmp_path / Path(name).name).write_text(text)
    if expected["model"].startswith(cwd):
        expected["model"] = expected["model"].replace(cwd, str(tmp_path))
        Path(expected["model"]).mkdir(parents=True)
    if "docker" in case:
        # Only the survey can know where a port is published.
        del expected["--host"], expected["--port"]

    options = recognise(case["argv"]).translate(tmp_path).options

    assert {name: options.get(name.removeprefix("--")) for name in expected} == expected
    assert set(to_words(options)).isdisjoint(case["must_not_carry"])


@pytest.mark.parametrize(
    "words",
    [
        PASTED.split(),
        [PASTED],
        [f"CUDA_VISIBLE_DEVICES=0,1 nohup {PASTED.replace(' --', f' {chr(92)}{chr(13)}{chr(10)}  --')} > log 2>&1 &"],
        ["docker", "run", "--gpus", "all", "-p", "80:30000", "lmsysorg/sglang", "bash", "-c", PASTED],
        PASTED.replace("python3 -m sglang.launch_server --model-path", "/venv/bin/sglang serve").split(),
        PASTED.split()[3:],
    ],
    ids=["words", "quoted", "from a script", "docker", "sglang serve", "flags alone"],
)
def test_a_command_as_people_paste_it(words):
    result = cli("translate", "--json", "--", *words)
    address = {"host": "127.0.0.1", "port": 30000}
    named = {"model": "acme/m", "served-model-name": "acme/m", "tensor-parallel-size": 2, "api-key": "********"}
    assert result.json["vllm_args"] == address | named
    assert list(result.json["dropped"]) == ["--mem-frac"]


@pytest.mark.parametrize(
    "tail",
    [
        "--tp 2; echo done",
        "--tp 2&",
        "--tp 2 2>&1|tee log",
        "--tp 2\nsleep 5",
        "--api-key sk#1 --tp 2  # it's ours",
        "--api-key 'a;b'\n  --tp 2",
        "\N{EM DASH}api-key=s3cret\N{NO-BREAK SPACE}\N{EN DASH}tp 2",
    ],
)
def test_a_pasted_command_ends_where_a_shell_would_end_it(tail, capsys):
    _translate.run(argparse.Namespace(words=[f"sglang serve m --trust-remote-code {tail}"], json=True))
    options = json.loads(capsys.readouterr().out)["vllm_args"]
    assert (options["tensor-parallel-size"], options["trust-remote-code"]) == (2, True)


def test_stray_words_are_refused_and_not_shown():
    with pytest.raises(DeployError, match="3 words where port is set") as caught:
        _translate.run(argparse.Namespace(words=["sglang serve m --port 1 api-key s3cret"], json=True))
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize(
    ("command", "message"),
    [("ls -l", "no SGLang command"), ("sglang serve --port 1", "names no model"), ("sglang serve --config x", "x: ")],
)
def test_bad_input(command, message):
    cli("translate", "--", *command.split()).refused(message)


def test_adapters_keep_their_names_and_their_rank(tmp_path):
    (tmp_path / "sql").mkdir()
    (tmp_path / "sql/adapter_config.json").write_text('{"r": 48}')
    flags = """--model m --lora-paths sql b=acme/b '{"lora_name": "c", "lora_path": "/c"}'"""
    options = translate(flags, tmp_path).options
    assert options["lora-modules"] == [f"sql={tmp_path}/sql", "b=acme/b", "c=/c"]
    assert (options["enable-lora"], options["max-lora-rank"]) == (True, "64")


@pytest.mark.parametrize(
    ("flags", "options", "dropped"),
    [
        ("--ep 4", {"enable-expert-parallel": True}, []),
        ("--ep-size 1 --nnodes 1 --node-rank 0 --dist-init-addr h:1", {}, []),
        ("--nnodes 2 --dist-init-addr [::1]:50", {"nnodes": "2", "master-addr": "::1", "master-port": "50"}, []),
        ("--tp 8 --dp 8 --enable-dp-attention", {"tensor-parallel-size": "8"}, ["--dp", "--enable-dp-attention"]),
        ("--dtype bfloat16 --dtype half --quantization w8a8_int8", {}, ["--dtype", "--quantization"]),
        ("--chat-template /t/chat.json --reasoning-parser auto", {}, ["--chat-template", "--reasoning-parser"]),
        ("--disaggregation-mode null --trust", {"trust-remote-code": True}, []),
        ("--kv-cache-dtype fp4_e2m1 --max-lora-rank 48", {"max-lora-rank": "64"}, ["--kv-cache-dtype"]),
        ("--sampling-defaults openai", {"generation-config": "vllm"}, []),
        ("--enable-ssl-refresh", {"enable-ssl-refresh": True}, []),
        ("--mamba-ssm bfloat16 --enable-multimodal", {"mamba-ssm-cache-dtype": "bfloat16"}, []),
        ("--disable-radix --grammar-backend xgrammar", {"enable-prefix-caching": False}, []),
        ("--disable-flashinfer-autotune --tokenizer-worker-num 2", {"enable-flashinfer-autotune": False}, []),
        ("--grammar-backend llguidance", {"structured-outputs-config": '{"backend": "guidance"}'}, []),
        ("--grammar-backend none --tokenizer-worker-num 8", {"renderer-num-workers": "8"}, ["--grammar-backend"]),
        ("--qsa-indexer-dtype fp8_e4m3", {"attention-config": '{"indexer_kv_dtype": "fp8"}'}, []),
        ("""--model-loader '{"num_threads": 2}'""", {"model-loader-extra-config": '{"num_threads": 2}'}, []),
        ("""--model-loader '{"num_threads": 2, "verify_on_load": true}'""", {}, ["--model-loader"]),
        ("--chat-template /t/chat.jinja", {"chat-template": "/t/chat.jinja"}, []),
    ],
)
def test_flags_that_need_more_than_another_name(flags, options, dropped):
    translation = translate(flags)
    assert translation.options == {"host": "127.0.0.1", "port": "30000", **options}
    assert list(translation.dropped) == dropped


def test_a_config_after_an_equals_sign_is_not_read_since_sglang_does_not_read_it(tmp_path):
    (tmp_path / "c.yaml").write_text("port: 1\n")
    assert translate("--config=c.yaml", tmp_path).options["port"] == "30000"
