"""What pruning deletes under dflash_root, and what it must not."""

import hashlib
import os
import time
from dataclasses import replace

import pytest

from ansible_collections.dflash.deploy.plugins.module_utils._core.errors import DeployError
from ansible_collections.dflash.deploy.plugins.module_utils._core.files import short_digest
from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._cutover.in_use import _with_links
from ansible_collections.dflash.deploy.plugins.module_utils._cutover.pruning import prune
from ansible_collections.dflash.deploy.plugins.module_utils._records.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._store.marks import Marks
from ansible_collections.dflash.deploy.plugins.module_utils._store.store import Store, link_files
from tests.support.local import LocalHost
from tests.support.plans import plan

LENT, SHARED, UNUSED = (digit * 64 for digit in "abc")


def deploy(instance, name, weights, runtime):
    """Lay a release out as staging does: a drafter that links to a model, which links to the weights."""
    layout = instance.layout
    command = layout.runtimes / f"vllm-{runtime}-cuda" / "bin/vllm"
    for file in (weights, command):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    model, drafter = layout.models / short_digest(weights.name), layout.drafters / (name * 12)
    link_files(model, {"w": str(weights)}, check_mode=False)
    link_files(drafter, {"w": str(model / "w")}, check_mode=False)
    release = plan(staged={"drafter": str(drafter), "vllm_command": str(command)}).release
    instance.add(replace(release, id=name))
    instance.save_state(instance.state().advanced_to(name))


def test_only_what_no_kept_release_of_any_instance_uses(tmp_path):
    layout = Layout(tmp_path / "root")
    instance, own_file = Instance(layout, "default"), tmp_path / "operators-own"
    deploy(Instance(layout, "neighbour"), "f", layout.blobs / LENT, "lent")
    deploy(instance, "1", own_file, "old")
    deploy(instance, "2", layout.blobs / UNUSED, "lent")
    deploy(instance, "3", layout.blobs / LENT, "new")
    deploy(instance, "4", layout.blobs / SHARED, "new")
    deploy(instance, "5", layout.blobs / SHARED, "new")
    deploy(instance, "6", layout.blobs / SHARED, "new")

    prune(instance, keep=2)

    left = [sorted(path.name for path in store.iterdir()) for store in (layout.blobs, layout.runtimes, layout.drafters)]
    assert left == [[LENT, SHARED], ["vllm-lent-cuda", "vllm-new-cuda"], ["5" * 12, "6" * 12, "f" * 12]]
    assert (instance.state().earlier, own_file.exists()) == (["5"], True)


def test_the_operators_files_stay_where_dflash_root_is_a_disk_that_they_use_too(tmp_path):
    instance = Instance(Layout(tmp_path), "default")
    own_files = [tmp_path / path for path in ("models/qwen/weights", "drafters/bare", "runtimes/mine/weights")]
    for name, weights in zip("12345", [*own_files, *[tmp_path / "blobs" / SHARED] * 2], strict=True):
        deploy(instance, name, weights, "new")

    prune(instance, keep=2)

    assert (instance.state().earlier, [file.exists() for file in own_files]) == (["4"], [True] * 3)


def lend_a_model(instance):
    """Return the folder of a release that the next pruning forgets."""
    for name, blob in zip("1234", (LENT, UNUSED, SHARED, SHARED), strict=True):
        deploy(instance, name, instance.layout.blobs / blob, "new")
    return instance.layout.models / short_digest(LENT)


@pytest.mark.parametrize("words", [["--model-path={}"], ["--model-path", "{}/"], ["--draft", '{{"model": "{}"}}']])
def test_a_model_that_a_recorded_server_names_stays_however_it_is_spelt(tmp_path, words):
    instance = Instance(Layout(tmp_path), "default")
    model, template = lend_a_model(instance), plan().release
    launch = replace(template.launch, argv=["python", *(word.format(model) for word in words)])
    Instance(instance.layout, "neighbour").add(replace(template, launch=launch, runner="process").as_adopted())
    prune(instance, keep=2)
    assert ((model / "w").exists(), sorted(os.listdir(instance.layout.blobs))) == (True, [LENT, SHARED])


@pytest.mark.parametrize("order", [1, -1])
def test_a_model_keeps_its_weights_when_a_link_in_the_servers_home_leads_to_it_too(tmp_path, order):
    instance = Instance(Layout(tmp_path / "root"), "default")
    model = lend_a_model(instance)
    (tmp_path / "model").symlink_to(model)
    assert instance.layout.blobs / LENT in _with_links([tmp_path, model][::order], instance.layout.root)


def test_a_model_that_a_running_server_names_stays_though_no_record_does(tmp_path):
    host = LocalHost(tmp_path)
    model = lend_a_model(host.instance)
    try:
        host.start_sglang(f"--speculative-draft-model-path={model}")
        prune(host.instance, keep=2)
    finally:
        host.stop_everything()
    assert ((model / "w").exists(), sorted(os.listdir(host.instance.layout.blobs))) == (True, [LENT, SHARED])


def test_a_missing_record_is_an_error_that_a_cutover_survives(tmp_path):
    instance = Instance(Layout(tmp_path), "default")
    for name in "123":
        deploy(instance, name, tmp_path / "blobs" / SHARED, "new")
    instance.release_file("1").unlink()
    with pytest.raises(DeployError, match=r"1\.json is missing"):
        prune(instance, keep=2)


def let_days_pass(root, days):
    for path in root.rglob("*"):
        os.utime(path, (time.time(), path.lstat().st_mtime - days * 24 * 3600), follow_symlinks=False)


def test_what_never_reached_a_release_goes_once_nobody_has_staged_it_for_a_week(tmp_path):
    layout = Layout(tmp_path)
    instance, marks = Instance(layout, "default"), Marks(layout, "default")
    deploy(instance, "1", layout.blobs / SHARED, "new")
    abandoned = [layout.blobs / UNUSED, layout.blobs / f".{'d' * 64}", layout.incoming / "0" / ("e" * 64)]
    resumed, own_files = layout.incoming / "0" / LENT, [layout.blobs / ("f" * 64), layout.incoming / "0/notes"]
    for path in (*abandoned, resumed, *own_files):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    marks.add(layout.blobs / name for name in (SHARED, UNUSED, LENT))

    let_days_pass(tmp_path, 6)
    prune(instance, keep=2)
    assert all(path.exists() for path in abandoned)

    let_days_pass(tmp_path, 2)
    marks.add([layout.blobs / LENT])
    prune(instance, keep=2)
    assert not any(path.exists() for path in abandoned)
    assert all(path.exists() for path in (layout.blobs / SHARED, resumed, *own_files))
    assert marks.ever_staged() == {layout.blobs / SHARED, layout.blobs / LENT}


def test_a_blob_that_a_neighbour_is_staging_outlasts_the_release_that_used_it(tmp_path):
    layout = Layout(tmp_path)
    instance = Instance(layout, "default")
    for name, blob in zip("1234", (LENT, UNUSED, SHARED, SHARED), strict=True):
        Marks(layout, "default").add([layout.blobs / blob])
        deploy(instance, name, layout.blobs / blob, "new")
    Marks(layout, "neighbour").add([layout.blobs / LENT])

    prune(instance, keep=2)
    assert sorted(os.listdir(layout.blobs)) == [LENT, SHARED]

    let_days_pass(tmp_path, 8)
    prune(instance, keep=2)
    assert os.listdir(layout.blobs) == [SHARED]


@pytest.mark.parametrize(("left", "is_kept"), [(b"weights", True), (b"rubbish", False)])
def test_a_file_whose_hashing_was_cut_short_is_checked_rather_than_sent_again(tmp_path, left, is_kept):
    layout, checksum = Layout(tmp_path), hashlib.sha256(b"weights").hexdigest()
    layout.blobs.mkdir()
    (layout.blobs / f".{checksum}").write_bytes(left)

    Store(layout).admit({checksum: len(left)}, os.geteuid())

    assert os.listdir(layout.blobs) == [checksum] * is_kept
