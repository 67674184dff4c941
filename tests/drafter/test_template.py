"""config.json.j2 names its fields, and must write the very bytes that the first release's loop did."""

import contextlib
import json

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.known import Identity
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.rebuild import Sources, rebuild
from ansible_collections.dflash.deploy.plugins.module_utils._drafter.spelling import merged, nested
from ansible_collections.dflash.deploy.plugins.plugin_utils._actions.drafter_config import TEMPLATE, known_drafters
from benchmarks import corpus
from dflash_deploy._config import render
from tests.drafter.test_evidence import PUBLISHED, facts
from tests.drafter.test_supplied_configs import DFLASH2, KEYS, SHAPES, SPECULATORS, VALUES, YARN, rebuilt
from tests.support.playbooks import Controller
from tests.support.shared import cases

RELEASED = """\
{
{% for name, value in drafter_config.items() %}
  {{ name | tojson }}: {{ value | tojson }}{{ "" if loop.last else "," }}
{% endfor %}
}
"""
# One before, between and after each named field, and some that need escaping.
STRAYS = ["Z", "a.b", "bos", "c", "i", "lb", "n", "o", "rn", "rope_t", "s", "t", "v", "z", "z.z", "items", "<é'\">"]
CROWDED = {
    **dict.fromkeys(STRAYS, "<é&'{{ x }}>"),
    "torch_dtype": "float16",
    "mask_token_id": 7,
    "rope_parameters": {**YARN, "rope_theta": 1e7},
    "dflash_config": {**dict.fromkeys(STRAYS, (1e-6, None)), "block_size": 4},
}


def assert_as_released(config):
    assert render(config) == jinja2.Template(RELEASED, trim_blocks=True).render(drafter_config=config)


def examples():
    return [
        rebuilt(shapes, **sources).config
        for shapes in (SHAPES, DFLASH2, SPECULATORS)
        for sources in ({}, {"shipped": PUBLISHED}, {"overrides": CROWDED})
    ]


def test_each_layout_bare_published_and_overridden():
    for config in examples():
        assert_as_released(config)


@pytest.mark.parametrize("entry", known_drafters(), ids=lambda entry: entry["repo"])
def test_each_known_drafters_fields(entry):
    ours = {"layer_types": ["sliding_attention"] * 2, "dflash_config": PUBLISHED["dflash_config"]}
    shapes = DFLASH2 if entry["shapes"]["layout"] == "dflash2" else SHAPES
    assert_as_released(rebuilt(shapes, overrides=merged(entry["config"], ours)).config)


@pytest.mark.parametrize("folder", cases("drafters/*/"))
def test_published_drafters_with_and_without_their_config(folder):
    identity = Identity("/drafter.safetensors", corpus.read(folder, "about")["drafter"], None, str)
    tensors, target = corpus.read(folder, "tensors"), facts(corpus.read(folder, "target_config"))
    for sources in (
        Sources(shipped=corpus.read(folder, "draft_config")),
        Sources(table=known_drafters(), identity=identity),
    ):
        assert_as_released(rebuild(tensors, target, sources).config)


@settings(max_examples=100, deadline=None)
@given(
    shapes=st.sampled_from([SHAPES, DFLASH2, SPECULATORS]),
    where=st.sampled_from(["overrides", "shipped"]),
    values=st.dictionaries(
        KEYS | st.text(max_size=3) | st.text(max_size=3).map("dflash_config.{}".format), VALUES, max_size=2
    ),
)
def test_any_supplied_config_or_override(shapes, where, values):
    with contextlib.suppress(DeployError):
        assert_as_released(rebuilt(shapes, **{where: merged(PUBLISHED, nested(values))}).config)


@pytest.mark.slow
def test_ansible_writes_the_same(tmp_path):
    (tmp_path / "released.j2").write_text(RELEASED)
    configs = [examples()[index] for index in (0, 2, 5, 7)]
    tasks = []
    for number, config in enumerate(configs):
        (tmp_path / f"{number}.json").write_text(json.dumps(config))
        variables = {"drafter_config": f"{{{{ lookup('file', '{number}.json') | from_json }}}}"}
        for source, name in (("released.j2", "released"), (str(TEMPLATE), "ours")):
            tasks.append({"template": {"src": source, "dest": f"{tmp_path}/{number}.{name}"}, "vars": variables})
    (tmp_path / "render.yml").write_text(json.dumps([{"hosts": "localhost", "gather_facts": False, "tasks": tasks}]))
    Controller(tmp_path).run(tmp_path / "render.yml").succeeded()
    for number, config in enumerate(configs):
        ours = (tmp_path / f"{number}.ours").read_bytes()
        assert ours == (tmp_path / f"{number}.released").read_bytes() == f"{render(config)}\n".encode()
