import shlex
from pathlib import Path

import pytest
import yaml

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._engines import plain_yaml
from ansible_collections.dflash.deploy.plugins.module_utils._engines.logs import relevant_lines
from ansible_collections.dflash.deploy.plugins.module_utils._engines.options import to_words
from ansible_collections.dflash.deploy.plugins.module_utils._engines.recognise import recognise
from tests.support.shared import cases


def translate(flags, cwd="/nonexistent"):
    return recognise(["python", "-m", "sglang.launch_server", *shlex.split(flags)]).translate(Path(cwd))


@pytest.mark.parametrize(
    ("command", "engine"),
    [
        ("python3 -m sglang.launch_server --model m", "sglang"),
        ("/venv/bin/python3.12 -u -X dev -msglang.launch_server --model m", "sglang"),
        ("/usr/bin/python3 /usr/local/bin/sglang serve m", "sglang"),
        ("python -m sglang.cli.main serve m", "sglang"),
        ("python /venv/bin/vllm serve m", "vllm"),
        ("python -m vllm.entrypoints.openai.api_server --model m", "vllm"),
        ("sudo python -m sglang.launch_server", None),
        ("grep sglang.launch_server", None),
        ("python -c sglang.launch_server", None),
        ("python /venv/bin/vllm bench", None),
        ("python", None),
    ],
)
def test_servers_are_told_from_other_processes(command, engine):
    assert getattr(recognise(command.split()), "engine", None) == engine


def test_sglangs_defaults_are_pinned_since_vllms_differ():
    expected = {"host": "127.0.0.1", "port": "30000", "model": "acme/m", "served-model-name": "acme/m"}
    assert translate("--model-path acme/m").options == expected


def test_spellings():
    options = translate("--model=m --tp 2 --context-len=4096 --port 1 --port=2 --tool-call-parser qwen25").options
    assert (options["tensor-parallel-size"], options["max-model-len"], options["port"]) == ("2", "4096", "2")
    assert (options["tool-call-parser"], options["enable-auto-tool-choice"]) == ("hermes", True)


def test_dropped_flags_have_reasons():
    translation = translate("--model m --dtype half --mem-fraction-static 0.8 --speculative-draft-model-path d")
    assert set(translation.dropped) == {"--dtype", "--mem-fraction-static", "--speculative-draft-model-path"}
    assert (translation.options["model"], translation.options.get("dtype")) == ("m", None)


def test_a_relative_model_is_anchored_but_keeps_its_name(tmp_path):
    (tmp_path / "m").mkdir()
    options = translate("--model ./m", tmp_path).options
    assert (options["model"], options["served-model-name"]) == (str(tmp_path / "m"), "./m")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_the_command_line_wins_over_the_config_file(tmp_path, encoding, newline):
    text = "---\n# ours\nmodel-path: m  # big\nport: 1\napi_key: 'a #b'\ntrust-remote-code: true\nlog-requests: false\n"
    (tmp_path / "c.yaml").write_text(text, encoding=encoding, newline=newline)
    translation = translate("--port 2 --config c.yaml", tmp_path)
    assert [translation.options[name] for name in ("model", "port", "api-key")] == ["m", "2", "a #b"]
    assert (translation.options["trust-remote-code"], translation.dropped) == (True, {})


@pytest.mark.parametrize(
    "text",
    [
        "  a: 1\n  'b c': it's # so\n  d: 'it''s'\n  e: off\n  f: ~\n  g: 32_768\n  h: http://h:1/#x\n...\n",
        "a:\n  b:\n    c: 4.0\n\n    # why\n    d: [1, x y]\n  e: no\nf:\n- x=/y\n- g: 1\n  h: 2\ni: 0\n",
        'a: {b: {c: yarn, "d":4}, e: [\'{"f": 1, "g": 2}\', h:1]}\ni: [\n  x,  # one\n  y,\n]\n',
        'a: >-\n  {"b":\n  1}\nc: |-\n  x\n  # y\nd:\n  /a/long\n  path\ne: "\\u00e9\\"#"\n',
        '{\n"a": "b",\n"c": {"d": true}\n}\n',
    ],
    ids=["scalars", "nested", "brackets", "several lines", "JSON"],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_config_file_is_read_as_the_engines_library_reads_it(text, encoding):
    assert plain_yaml.load(text.encode(encoding)) == yaml.safe_load(text)


def test_a_nested_value_becomes_json(tmp_path):
    (tmp_path / "c.yaml").write_text("json-model-override-args:\n  rope_scaling: {factor: 4.0}\nrandom-seed: 0\n")
    options = translate("--config c.yaml", tmp_path).options
    assert (options["hf-overrides"], options["seed"]) == ('{"rope_scaling": {"factor": 4.0}}', "0")


@pytest.mark.parametrize("line", ["api-key: &k s3cret", "api-key: 's3cret", "api-key s3cret", "api-key: [s3cret"])
def test_a_config_file_that_is_not_understood_is_refused(tmp_path, line):
    (tmp_path / "c.yaml").write_text(f"port: 1\n{line}\n")
    with pytest.raises(DeployError, match="line 2") as caught:
        translate("--config c.yaml", tmp_path)
    assert "s3cret" not in str(caught.value)


def test_options_become_words():
    options = {"a": True, "b": False, "c": None, "d": 0, "e": ["x", "y z"], "f": {"k": "v"}}
    assert to_words(options) == ["--a", "--d", "0", "--e", "x", "y z", "--f", '{"k": "v"}']


@pytest.mark.parametrize("log", cases("facts/captures/vllm/failed-*.log"))
def test_the_cause_is_found_in_real_logs(log):
    cause = "Tried to load weights of size" if "tap" in log.name else "does not support: mixed sliding/full"
    lines = relevant_lines(log.read_text())
    assert any(cause in line for line in lines)
    assert len(lines) <= 15


def test_what_a_vllms_config_file_turns_off_stays_off(tmp_path):
    (tmp_path / "c.yaml").write_text("enable_prefix_caching: false\nenforce-eager: false\n")
    options = recognise(["python", "vllm", "serve", "m", "--config", "c.yaml"]).translate(tmp_path).options
    assert [word for word in to_words(options) if "en" in word] == ["--no-enable-prefix-caching"]
