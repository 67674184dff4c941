"""The words that we expect of vLLM, held to the source of both builds that we pin. No engine is run."""

import ast
import re

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._drafter.geometry import DFLASH, DFLASH2
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.vendors import VendorsDrafter
from ansible_collections.dflash.deploy.plugins.module_utils._engines.logs import STAGES, relevant_lines, stage_of_start
from ansible_collections.dflash.deploy.plugins.module_utils._gate.verify import _LOGGED_LAYERS
from ansible_collections.dflash.deploy.plugins.module_utils._runtime.compile_caches import _OF_VLLM
from tests.support import engines
from tests.support.gpus import STANDINS
from tests.support.playbooks import REPO

# Whether the stand-in plays a release above 0.32, by the build.
BUILDS = {"cpu": False, "cuda": True}


def standins_messages(build):
    """Return what the stand-in logs as it starts, in order, before the values are put in."""

    def walk(node):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "RELEASE > (0, 32)":
            children = node.body if BUILDS[build] else node.orelse
        else:
            children = ast.iter_child_nodes(node)
        is_logged = isinstance(node, ast.Call) and ast.unparse(node.func) == "log"
        return [node.args[0].value] if is_logged else [message for child in children for message in walk(child)]

    return walk(ast.parse((STANDINS / "standin/vllm.py").read_text()))


@pytest.mark.parametrize("build", BUILDS)
def test_the_stages_follow_a_start(build):
    lines = [*standins_messages(build)[:-1], "Capturing CUDA graphs", "Compile and warming up", "Capturing model"]
    stages = [stage_of_start("\n".join(lines[:count])) for count in range(1, len(lines) + 1)]
    assert list(dict.fromkeys(stages[:-3])) == [None, *list(STAGES)[:3]]
    assert stages[-3:] == ["Capturing CUDA graphs", "Warming up", "Capturing CUDA graphs"]


@pytest.fixture(scope="module", params=[pytest.param(build, marks=[pytest.mark.vllm]) for build in BUILDS])
def build(request):
    return request.param


@pytest.fixture(scope="module")
def source(build):
    package = engines.vllm_source(build)
    parts = ("v1/worker", "v1/metrics", "v1/spec_decode", "entrypoints")
    return "".join(path.read_text() for part in parts for path in package.glob(f"{part}/**/*.py"))


def test_vllm_logs_a_sign_of_each_stage(source):
    assert [stage for stage, sign in STAGES.items() if not re.search(f'"({sign})', source)] == []


def test_the_standin_logs_only_what_vllm_does(build, source):
    assert [message for message in standins_messages(build) if f'"{message}"' not in source] == []


def test_the_gate_reads_each_line_that_names_the_layers(source):
    messages = re.findall(r'"(Using .*auxiliary layers.*%s)"', source)
    assert {tuple(_LOGGED_LAYERS.findall(message % ((2, 6),))) for message in messages} == {("2, 6",)}


def test_the_cause_is_found_behind_vllms_prefix(build):
    logger = ast.parse((engines.vllm_source(build) / "logger.py").read_text())
    (layout,) = [node.value for node in logger.body if ast.unparse(node).startswith("_FORMAT =")]
    text = "".join(part.value for part in layout.values if isinstance(part, ast.Constant))
    record = {"vllm_process_name": "Worker-1", "process": 7, "levelname": "ERROR", "asctime": "01-02 03:04:05"}
    line = text % {**record, "fileinfo": "core.py", "lineno": 9, "message": "ValueError: no"}
    assert relevant_lines(line) == ["ValueError: no"]


def test_vllm_has_every_metric_that_we_name(source):
    folders = ("module_utils", "plugin_utils", "src", "roles", "tests/standins")
    files = [
        path for folder in folders for path in REPO.glob(f"{folder}/**/*") if path.suffix in (".py", ".yml", ".j2")
    ]
    names = {name for path in files for name in re.findall(r"\bvllm:[a-z]\w+", path.read_text())}
    assert "vllm:kv_cache_usage_perc" in names
    # Prometheus' client adds _total to a counter's name.
    assert [name for name in names if f'"{name.removesuffix("_total")}"' not in source] == []


def test_no_drafter_with_a_model_of_its_own_passes_for_plain_dflash(build):
    registry = (engines.vllm_source(build) / "model_executor/models/registry.py").read_text()
    entries = re.findall(r'"(\w+)": \(\s*"([\w.]+)",\s*"(\w+)"', registry)
    family = {entry[0] for entry in entries if re.search("(?i)dflash|dspark|dspine|lilicorr|xpress", "".join(entry))}
    ours = {name for name in family if not VendorsDrafter.of({"architectures": [name]}, {})}
    # vLLM picks Ricursive's model for a DFlash2 config that has no_rope_layers, which a rebuilt config keeps.
    assert ours - {"DFlash2RicursiveDraftModel"} == {DFLASH, DFLASH2}


def test_vllm_keeps_its_caches_where_we_look(build):
    package = engines.vllm_source(build)
    files = (
        "compilation/backends",
        "model_executor/models/registry",
        "model_executor/warmup/flashinfer_autotune_cache",
    )
    text = "".join((package / f"{name}.py").read_text() for name in (*files, "utils/deep_gemm"))
    assert set(_OF_VLLM) <= set(re.findall(r'envs\.VLLM_CACHE_ROOT[\s,)/]+"(\w+)"', text))
