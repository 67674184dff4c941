"""What pruning deletes under dflash_root, and what it must not."""

from dataclasses import replace

from ansible_collections.dflash.deploy.plugins.module_utils._core.layout import Layout
from ansible_collections.dflash.deploy.plugins.module_utils._releases.instance import Instance
from ansible_collections.dflash.deploy.plugins.module_utils._releases.pruning import prune
from ansible_collections.dflash.deploy.plugins.module_utils._weights.store import link_files
from tests.support.plans import plan


def deploy(instance, name, weights, runtime):
    """Lay a release out as staging does: a drafter that links to a model, which links to the weights."""
    layout = instance.layout
    command = layout.runtimes / runtime / "bin/vllm"
    for file in (weights, command):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    link_files(layout.models / weights.name, {"w": str(weights)}, check_mode=False)
    link_files(layout.drafters / name, {"w": str(layout.models / weights.name / "w")}, check_mode=False)
    release = plan(staged={"drafter": str(layout.drafters / name), "vllm_command": str(command)}).release
    instance.add(replace(release, id=name))
    instance.save_state(instance.state().advanced_to(name))


def test_only_what_no_kept_release_of_any_instance_uses(tmp_path):
    layout = Layout(tmp_path / "root")
    instance, own_file = Instance(layout, "default"), tmp_path / "operators-own"
    deploy(Instance(layout, "neighbour"), "n", layout.blobs / "lent", "lent")
    deploy(instance, "1", own_file, "old")
    deploy(instance, "2", layout.blobs / "unused", "lent")
    deploy(instance, "3", layout.blobs / "lent", "new")
    deploy(instance, "4", layout.blobs / "shared", "new")
    deploy(instance, "5", layout.blobs / "shared", "new")
    deploy(instance, "6", layout.blobs / "shared", "new")

    prune(instance, keep=2)

    left = [sorted(path.name for path in store.iterdir()) for store in (layout.blobs, layout.runtimes, layout.drafters)]
    assert left == [["lent", "shared"], ["lent", "new"], ["5", "6", "n"]]
    assert (instance.state().earlier, own_file.exists()) == (["5"], True)
