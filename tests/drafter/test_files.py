"""Files as people really keep them, and our header reader against the library's."""

import contextlib
import json

import numpy
import pytest
import safetensors
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.memo import Memo
from ansible_collections.dflash.deploy.plugins.module_utils._models.header import read_header
from ansible_collections.dflash.deploy.plugins.module_utils._models.model import Drafter
from ansible_collections.dflash.deploy.plugins.module_utils._models.scan import scan
from ansible_collections.dflash.deploy.plugins.module_utils._models.tokenizer import mask_token_id
from ansible_collections.dflash.deploy.plugins.module_utils._operations import locate
from ansible_collections.dflash.deploy.plugins.module_utils._operations.drafter_folder import fill_folder
from tests.support.models import drafter_shapes, put_in_hub_cache, random_tensors, write_sparse, write_weights

SHAPES = drafter_shapes()
REUSING_ONE_FILE = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=400)


@pytest.mark.parametrize("name", ["é ü/MY DRAFTER.SafeTensors", "download", "weights.bin", "model.safetensors?dl=1"])
def test_any_name(config, drafter, tmp_path, name):
    assert config(write_weights(tmp_path / "in" / name, SHAPES)).json == config(drafter).json


def test_home_links_folders_and_the_hub_cache(config, drafter, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "link").symlink_to(drafter)
    snapshot = put_in_hub_cache(tmp_path / "hub", "acme/drafter", drafter.parent)
    drafter.with_name("._weights.safetensors").write_bytes(b"what macOS adds")
    for path in ("~/drafter/weights.safetensors", tmp_path / "link", drafter.parent, snapshot, snapshot.parents[1]):
        assert config(path).json == config(drafter).json


def test_a_link_leads_to_the_config_and_a_cache_needs_no_refs(config, drafter, tmp_path):
    drafter.with_name("config.json").write_text('{"dflash_config": {"block_size": 4}}')
    snapshot = put_in_hub_cache(tmp_path / "hub", "acme/drafter", drafter.parent)
    (snapshot.parents[1] / "refs/main").unlink()
    (tmp_path / "link.safetensors").symlink_to(snapshot / drafter.name)
    for path in (tmp_path / "link.safetensors", snapshot.parents[1]):
        assert config(path).json["config"]["block_size"] == 4


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_configs_saved_on_windows(config, drafter, target, encoding):
    expected = config(drafter, "--set", "block_size=8").json["config"]
    documents = {drafter.parent: expected, target: json.loads((target / "config.json").read_text())}
    for folder, document in documents.items():
        (folder / "config.json").write_text(json.dumps(document, indent=2), encoding=encoding, newline="\r\n")
    assert config(drafter).json["config"] == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_tokenizer_saved_on_windows(tmp_path, encoding):
    tokens = {"added_tokens": [{"id": 11, "content": "é▁"}, {"id": 12, "content": "<|MASK|>"}]}
    text = json.dumps(tokens, indent=2, ensure_ascii=False)
    (tmp_path / "tokenizer.json").write_text(text, encoding=encoding, newline="\r\n")
    assert mask_token_id(tmp_path) == 12


@pytest.mark.parametrize("text", ["", "<!DOCTYPE html>", "Access to model is restricted."])
def test_a_failed_download_saved_with_a_byte_order_mark_is_passed_over(config, drafter, text):
    drafter.with_name("config.json").write_text(text, encoding="utf-8-sig")
    assert "is empty or a failed download" in config(drafter).json["notes"][0]


def test_shards_with_a_prefix_are_staged_under_plain_names(config, drafter, tmp_path):
    expected = {}
    for number in (1, 2):
        part = dict(list(SHAPES.items())[number - 1 :: 2])
        expected |= random_tensors(part)
        prefixed = {f"model.{name}": shape for name, shape in part.items()}
        shard = write_weights(tmp_path / f"shards/part-{number}-of-2.safetensors", prefixed)
    assert config(shard).json == config(drafter).json

    files = {name: str(path) for name, path in Drafter.at(shard).files().items()}
    assert [fill_folder(tmp_path / "staged", files, check_mode=False) for _ in range(2)] == [True, False]
    staged = {name: tensor for file in (tmp_path / "staged").iterdir() for name, tensor in load_file(file).items()}
    numpy.testing.assert_equal(staged, expected)


def test_staging_scans_once_per_checksum(drafter, tmp_path, monkeypatch):
    scanned = []
    monkeypatch.setattr(locate, "scan", lambda path: scanned.append(path) or scan(path))
    memo, copy = Memo(tmp_path / "memo"), write_weights(tmp_path / "copy.safetensors", SHAPES)
    for path in (drafter, copy):
        locate.describe("drafter", path, memo, skip_scan=False)
    assert scanned == [drafter]
    with pytest.raises(DeployError, match="zero-filled"):
        locate.describe("drafter", write_sparse(tmp_path / "empty.safetensors", SHAPES), memo, skip_scan=False)


@pytest.mark.parametrize(("zero_rows", "zero_columns", "is_sound"), [(64, 64, True), (64, 0, False), (128, 64, False)])
def test_heads_that_were_added_as_padding_are_no_hole(tmp_path, zero_rows, zero_columns, is_sound):
    keys, output = numpy.ones((256, 512), "float32"), numpy.ones((512, 256), "float32")
    keys[256 - zero_rows :], output[:, 256 - zero_columns :] = 0, 0
    save_file({"self_attn.k_proj.weight": keys, "self_attn.o_proj.weight": output}, tmp_path / "padded")
    with contextlib.nullcontext() if is_sound else pytest.raises(DeployError, match=r"k_proj\.weight is zero-filled"):
        assert scan(tmp_path / "padded") == 2


@pytest.mark.parametrize("projection", "qkv")
def test_heads_that_were_added_as_padding_must_be_finite(tmp_path, projection):
    heads, output = numpy.ones((256, 512), "float32"), numpy.ones((512, 256), "float32")
    heads[192:], output[:, 192:] = 0, 0
    heads[-1, -1] = numpy.nan
    save_file({f"self_attn.{projection}_proj.weight": heads, "self_attn.o_proj.weight": output}, tmp_path / "padded")
    with pytest.raises(DeployError, match=rf"{projection}_proj\.weight holds NaN"):
        scan(tmp_path / "padded")


@pytest.mark.parametrize(("zero_rows", "is_sound"), [(3, True), (4, False)])
def test_a_hole_before_the_padding_is_still_four_whole_rows(tmp_path, zero_rows, is_sound):
    keys, output = numpy.ones((64, 8192), "float32"), numpy.ones((8192, 64), "float32")
    keys[32:], output[:, 32:] = 0, 0
    keys[8 : 8 + zero_rows] = 0
    save_file({"self_attn.k_proj.weight": keys, "self_attn.o_proj.weight": output}, tmp_path / "padded")
    with contextlib.nullcontext() if is_sound else pytest.raises(DeployError, match=r"k_proj\.weight is zero-filled"):
        assert scan(tmp_path / "padded") == 2


def test_every_bfloat16_exponent_is_judged_as_numpy_judges_it(tmp_path):
    path = write_sparse(tmp_path / "one.safetensors", {"value": [1]})
    header = path.read_bytes()[:-2]
    for bits in range(0, 1 << 16, 0x40):
        path.write_bytes(header + bits.to_bytes(2, "little"))
        try:
            accepted = scan(path) == 1
        except DeployError:
            accepted = False
        assert accepted == numpy.isfinite(numpy.uint32(bits << 16).view(numpy.float32))


def ours(path):
    try:
        return {name: tensor.shape for name, tensor in read_header(path).tensors.items()}
    except DeployError:
        return None


def the_librarys(path):
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except Exception:
        return None


@REUSING_ONE_FILE
@given(
    position=st.integers(0, 170),
    removed=st.sampled_from([0, 1, 1, 1, 2, 1000]),
    inserted=st.binary(max_size=1) | st.sampled_from([bytes([char]) for char in b'0189-." ,:[]{}e']),
)
def test_a_damaged_header_gets_the_librarys_verdict_and_no_crash(tmp_path, position, removed, inserted):
    path = write_weights(tmp_path / "w.safetensors", {"a": [2, 3], "b": [4]})
    content = path.read_bytes()
    path.write_bytes(content[:position] + inserted + content[position + removed :])
    assert ours(path) == the_librarys(path)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["F32", "x"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["dtype", "shape"]), inner),
    max_leaves=5,
)


@REUSING_ONE_FILE
@given(key=st.sampled_from(["dtype", "shape", "data_offsets"]), value=JSON)
def test_any_value_in_a_header_is_read_or_refused_cleanly(tmp_path, key, value):
    text = json.dumps({"a": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4], key: value}}).encode()
    path = tmp_path / "w.safetensors"
    path.write_bytes(len(text).to_bytes(8, "little") + text + bytes(4))
    assert ours(path) == the_librarys(path)
